// Readings as Python objects. Each function gives a new reference, or null with an error set.
#pragma once

#include "nvml/processes.hpp"
#include "nvml/readings.hpp"
#include "python/bindings.hpp"

namespace gpuprobe::python {

inline PyObject* to_python(double number) { return PyFloat_FromDouble(number); }
inline PyObject* to_python(int number) { return PyLong_FromLong(number); }
inline PyObject* to_python(unsigned long long number) {
  return PyLong_FromUnsignedLongLong(number);
}
PyObject* to_python(const nvml::Memory& memory);
PyObject* to_python(const nvmlUtilization_t& utilization);
PyObject* to_python(const nvml::Clocks& clocks);
GPUPROBE_APART PyObject* to_python(const std::vector<nvml::Process>& processes);

}  // namespace gpuprobe::python
