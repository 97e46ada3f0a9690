// Turns a status into one of gpuprobe.errors' exceptions.
#pragma once

#include "nvml/status.hpp"
#include "python/bindings.hpp"

namespace gpuprobe::python {

// Sets the exception for "cannot <action> of <subject>" and returns null. The subject may be None.
GPUPROBE_COLD PyObject* raise_status(nvml::Status status, const char* action, py::handle subject);

// The same for code under pybind11, which is off the hot path and can afford a throw.
inline void check(nvml::Status status, const char* action, py::handle subject = Py_None) {
  if (!nvml::ok(status)) checked(raise_status(status, action, subject));
}

}  // namespace gpuprobe::python
