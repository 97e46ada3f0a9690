// _core.Device, the native half of gpuprobe.Device.
#pragma once

#include <memory>

#include "python/bindings.hpp"
#include "reading/device.hpp"

namespace gpuprobe::python {

// Throws TypeError for any other object.
const std::shared_ptr<reading::Device>& native_device(py::handle object);
reading::Devices native_devices(const py::tuple& objects);

// Device.free_memory, for a `self` that is known to be a device.
PyObject* free_memory(PyObject* self, PyObject* unused = nullptr);

}  // namespace gpuprobe::python
