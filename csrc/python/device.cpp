// The readings use CPython's calling conventions: pybind11's dispatch costs more than they do.
#include "python/device.hpp"

#include <pybind11/stl.h>

#include "nvml/facts.hpp"
#include "python/arguments.hpp"
#include "python/catalog.hpp"
#include "python/errors.hpp"
#include "python/plain_call.hpp"
#include "python/records.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

struct DeviceObject {
  PyObject base;
  std::shared_ptr<reading::Device> native;  // Shared, so that a native thread can keep it.
};

PyTypeObject* device_type = nullptr;

std::shared_ptr<reading::Device>& native_of(PyObject* self) {
  return reinterpret_cast<DeviceObject*>(self)->native;
}

template <typename Value>
Value value_of(nvml::Status (*)(const nvml::Target&, Value&));

template <auto read>
GPUPROBE_HOT PyObject* reading(PyObject* self, const char* action) {
  return translating_exceptions([&] {
    reading::Device& device = *native_of(self);
    decltype(value_of(read)) value{};
    const auto query = [&](const nvml::Target& target) { return read(target, value); };
    const nvml::Status status = plain_call([&] { return device.ask(query); });
    return nvml::ok(status) ? to_python(value) : raise_status(status, action, self);
  });
}

nvml::Status read_free_memory(const nvml::Target& target, unsigned long long& bytes) {
  nvml::Memory memory{};
  const nvml::Status status = nvml::read_memory(target, memory);
  bytes = memory.free;
  return status;
}

GPUPROBE_HOT nvml::Reading read_here(reading::MetricId id, reading::Device& device) {
  const reading::Plan& plan = *reading::plan_of(id);
  return plain_call([&] { return reading::read_directly(plan, device); },
                    [&] { return plan.is_quick(device); });
}

PyObject* memory(PyObject* self, PyObject*) {
  return reading<nvml::read_memory>(self, "read the memory");
}
PyObject* utilization(PyObject* self, PyObject*) {
  return reading<nvml::read_utilization>(self, "read the utilisation");
}
PyObject* power(PyObject* self, PyObject*) {
  return reading<nvml::read_power>(self, "read the power");
}
// Through its plan, so that no reused value is older than this one, and the meter has it too.
PyObject* energy(PyObject* self, PyObject*) {
  return translating_exceptions([&] {
    const nvml::Reading read = read_here(reading::kEnergy, *native_of(self));
    return nvml::ok(read.status) ? to_python(read.value)
                                 : raise_status(read.status, "read the energy", self);
  });
}
PyObject* temperature(PyObject* self, PyObject*) {
  return reading<nvml::read_temperature>(self, "read the temperature");
}
PyObject* clocks(PyObject* self, PyObject*) {
  return reading<nvml::read_clocks>(self, "read the clocks");
}
PyObject* processes(PyObject* self, PyObject*) {
  return reading<nvml::read_processes>(self, "list the processes");
}

GPUPROBE_APART nvml::Reading read_by_worker(const std::shared_ptr<const reading::Plan>& plan,
                                            const std::shared_ptr<reading::Device>& device,
                                            double timeout) {
  nvml::session::prepare();
  const Posted readout(std::make_shared<reading::Readout>(plan, reading::Devices{device}));
  readout->start();
  await_readout(*readout, timeout);
  return readout->collect()[0];
}

Parameters<3> read_parameters{"read", {"metric", "timeout", "max_age"}};

PyObject* read_metric(PyObject* self, PyObject* const* arguments, Py_ssize_t positional,
                      PyObject* names) {
  return translating_exceptions([&] {
    const auto [name, timeout_given, max_age_given] =
        read_parameters.match(arguments, positional, names);
    const reading::MetricId id = metric_named(name);
    const std::optional<double> timeout = optional_seconds("timeout", timeout_given);
    const std::optional<double> max_age = optional_seconds("max_age", max_age_given);
    const std::shared_ptr<reading::Device>& device = native_of(self);
    if (const auto recent = max_age ? device->recent(id).find(os::now() - *max_age) : std::nullopt)
      return to_python(recent->value);

    const nvml::Reading reading =
        timeout ? read_by_worker(reading::plan_of(id), device, *timeout) : read_here(id, *device);
    if (nvml::ok(reading.status)) return to_python(reading.value);
    return raise_status(reading.status, ("read " + std::string(reading::metric(id).name)).c_str(),
                        self);
  });
}

#define GPUPROBE_READING(name, doc) \
  {#name, name, METH_NOARGS,        \
   #name "($self, /)\n--\n\n" doc "\n\nRaises:\n    GpuProbeError: If the reading fails."}
PyMethodDef device_methods[] = {
    GPUPROBE_READING(memory, "Total, free, used and reserved memory in bytes."),
    GPUPROBE_READING(free_memory, "Free memory in bytes."),
    GPUPROBE_READING(utilization, "Utilisation of the GPU and of its memory in percent."),
    GPUPROBE_READING(power, "Power draw in watts."),
    GPUPROBE_READING(energy, "Energy used since the driver was loaded, in joules."),
    GPUPROBE_READING(temperature, "Temperature of the die in °C."),
    GPUPROBE_READING(clocks, "Multiprocessor and memory clocks in MHz."),
    GPUPROBE_READING(processes,
                     "Compute and graphics processes. Can take the driver milliseconds."),
    {"read", as_method(read_metric), METH_FASTCALL | METH_KEYWORDS,
     "read($self, /, metric, timeout=None, max_age=None)\n--\n\n"
     "Read any metric, as a float in the catalog's unit.\n\n"
     "Args:\n    metric: A name from `gpuprobe.CATALOG`.\n"
     "    timeout: Seconds to wait for the driver; by default for ever.\n"
     "    max_age: Seconds for which an earlier value may be given again.\n\n"
     "Raises:\n    GpuProbeError: If the reading fails; DriverTimeoutError after `timeout`."},
    {},
};
#undef GPUPROBE_READING

// The interpreter takes its shortest path to a C method only when the method belongs to the
// object's exact type. So each subclass gets the readings as its own.
PyObject* init_subclass(PyObject* subclass, PyObject*) {
  return translating_exceptions([&] {
    const py::handle type = subclass;
    for (PyMethodDef* method = device_methods; method->ml_name; ++method) {
      const py::object inherited = type.attr(method->ml_name);
      if (!Py_IS_TYPE(inherited.ptr(), &PyMethodDescr_Type)) continue;  // Overridden in Python.
      type.attr(method->ml_name) =
          checked(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(subclass), method));
    }
    Py_RETURN_NONE;
  });
}
PyMethodDef init_subclass_method = {"__init_subclass__", init_subclass, METH_NOARGS, nullptr};

PyObject* device_new(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"uuid",      "index",     "slot",          "is_slice",
                                "is_prefix", "is_shared", "is_integrated", nullptr};
  const char* uuid = nullptr;
  int places[2] = {};  // Negative where unknown.
  int flags[4] = {};
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "siipppp:Device", const_cast<char**>(names),
                                   &uuid, &places[0], &places[1], &flags[0], &flags[1], &flags[2],
                                   &flags[3])) {
    return nullptr;
  }
  return translating_exceptions([&] {
    const auto known = [](int place) {
      return place < 0 ? std::nullopt : std::optional(static_cast<unsigned>(place));
    };
    auto native = std::make_shared<reading::Device>(
        reading::Identity{uuid, known(places[0]), known(places[1]), flags[0] != 0, flags[1] != 0,
                          flags[2] != 0},
        flags[3] != 0);
    PyObject* self = type->tp_alloc(type, 0);
    if (self) new (&native_of(self)) std::shared_ptr<reading::Device>(std::move(native));
    return self;
  });
}

void device_dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  std::destroy_at(&native_of(self));
  type->tp_free(self);
  Py_DECREF(type);
}

PyType_Slot device_slots[] = {
    {Py_tp_new, as_slot(device_new)},
    {Py_tp_dealloc, as_slot(device_dealloc)},
    {Py_tp_methods, device_methods},
    {},
};
PyType_Spec device_spec = {"gpuprobe._core.Device", sizeof(DeviceObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, device_slots};

template <typename Value>
void define_fact(py::module_& module, const char* name, const char* action,
                 nvml::Status (*read)(const nvml::Library&, nvmlDevice_t, Value&)) {
  const auto fact = [=](py::handle object) -> py::object {
    reading::Device& device = *native_device(object);
    Value value{};
    const auto query = [&](const nvml::Target& target) {
      return read(target.nvml, target.handle, value);
    };
    check(plain_call([&] { return device.ask(query); }), action, object);
    if constexpr (std::is_same_v<Value, std::string>) {
      return decode(value);
    } else {
      return py::cast(value);
    }
  };
  module.def(name, fact, py::arg("device"));
}

}  // namespace

const std::shared_ptr<reading::Device>& native_device(py::handle object) {
  if (!PyObject_TypeCheck(object.ptr(), device_type)) throw py::type_error("expected a Device");
  return native_of(object.ptr());
}

reading::Devices native_devices(const py::tuple& objects) {
  nvml::session::prepare();  // They are about to go to a worker.
  reading::Devices devices;
  devices.reserve(objects.size());
  for (const py::handle object : objects) devices.push_back(native_device(object));
  return devices;
}

PyObject* free_memory(PyObject* self, PyObject*) {
  return reading<read_free_memory>(self, "read the memory");
}

void register_device(py::module_& module) {
  read_parameters.intern();
  const py::handle type = checked(PyType_FromSpec(&device_spec)).release();
  device_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  type.attr("__init_subclass__") =
      checked(PyDescr_NewClassMethod(device_type, &init_subclass_method));
  module.attr("Device") = type;

  define_fact(module, "read_uuid", "read the UUID", nvml::read_uuid);
  define_fact(module, "read_name", "read the name", nvml::read_name);
  define_fact(module, "read_pci_bus_id", "read the PCI address", nvml::read_pci_bus_id);
  define_fact(module, "read_compute_capability", "read the compute capability",
              nvml::read_compute_capability);
  module.def(
      "recent",
      [](py::handle device, py::handle name, py::handle max_age) {
        const double oldest = os::now() - optional_seconds("max_age", max_age.ptr()).value_or(-1);
        const auto recent = native_device(device)->recent(metric_named(name.ptr())).find(oldest);
        return recent ? std::optional(recent->value) : std::nullopt;
      },
      py::arg("device"), py::arg("metric"), py::arg("max_age"));
  module.def("has_worked", [](py::handle device, py::handle name) {
    return native_device(device)->has_worked(metric_named(name.ptr()));
  });
  module.def(
      "fault_of",
      [](nvml::Status status, py::handle device) {
        return static_cast<int>(device.is_none() ? nvml::fault_of(status)
                                                 : native_device(device)->fault_of(status));
      },
      py::arg("status"), py::arg("device") = py::none());
  module.def("is_lacking", nvml::is_lacking);
  module.def(
      "last_index", [](py::handle device) { return native_device(device)->index(); },
      py::arg("device"));
}

}  // namespace gpuprobe::python
