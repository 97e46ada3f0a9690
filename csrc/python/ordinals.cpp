// The helpers that take a CUDA ordinal.
//
// Python decides what an ordinal means (gpuprobe._topology). This file keeps that answer for as
// long as the variables and the session behind it stay the same, and checks both at every call.
#include <pybind11/critical_section.h>

#include <cstring>
#include <optional>
#include <string>

#include "nvml/host.hpp"
#include "python/device.hpp"
#include "python/gil.hpp"

namespace gpuprobe::python {
namespace {

// The values of the two variables that number CUDA's devices. Null means unset.
struct Variables {
  const char* visible = nullptr;
  const char* order = nullptr;
};

template <std::size_t size>
void take_value(const char* entry, const char (&name)[size], const char*& value) {
  if (!value && std::strncmp(entry, name, size - 1) == 0) value = entry + size - 1;
}

// One pass that rejects almost every entry at its first letters, instead of two getenv calls.
Variables read_variables() {
  Variables variables;
  for (char** entry = host::environment(); entry && *entry; ++entry) {
    if ((*entry)[0] != 'C' || (*entry)[1] != 'U') continue;
    take_value(*entry, "CUDA_VISIBLE_DEVICES=", variables.visible);
    take_value(*entry, "CUDA_DEVICE_ORDER=", variables.order);
  }
  return variables;
}

using Setting = std::optional<std::string>;

Setting copy(const char* text) { return text ? Setting(text) : std::nullopt; }

bool equal(const Setting& kept, const char* text) {
  return kept && text ? std::strcmp(kept->c_str(), text) == 0 : !kept && !text;
}

py::object decode_setting(const Setting& value) {
  return value ? checked(PyUnicode_DecodeFSDefault(value->c_str())) : py::none();
}

struct Cache {
  py::object resolve;  // (visible, order) -> View
  Setting visible;
  Setting order;
  nvml::Generation generation = 0;
  py::object columns;
};
Cache* cache = nullptr;  // Never destroyed: it holds Python objects.

// A View's tuples by ordinal, and the View itself. UUIDs and indices are None where unknown.
enum Column { kDevices, kUuids, kIndices, kView };

py::object current_columns() {
  const Variables variables = read_variables();
  const nvml::Generation generation = nvml::session::generation();
  {
    const py::scoped_critical_section lock(cache->resolve);
    if (cache->generation == generation && equal(cache->visible, variables.visible) &&
        equal(cache->order, variables.order)) {
      return cache->columns;
    }
  }

  Setting visible = copy(variables.visible);
  Setting order = copy(variables.order);
  const py::object view = checked(call_python(cache->resolve.ptr(), decode_setting(visible).ptr(),
                                              decode_setting(order).ptr()));
  py::object columns = py::make_tuple(py::tuple(view.attr(interned("devices"))),
                                      py::tuple(view.attr(interned("uuids"))),
                                      py::tuple(view.attr(interned("indices"))), view);
  py::object previous = columns;  // Dies after the lock is gone.
  const py::scoped_critical_section lock(cache->resolve);
  cache->visible = std::move(visible);
  cache->order = std::move(order);
  cache->generation = generation;
  std::swap(cache->columns, previous);
  return columns;
}

// Anything but a plain int in range goes to View.at, which also words the errors.
py::object look_up(PyObject* ordinal, Column column, const char* attribute) {
  const py::object columns = current_columns();
  if (PyLong_CheckExact(ordinal)) {
    PyObject* entries = PyTuple_GET_ITEM(columns.ptr(), column);
    int overflow = 0;
    const long position = PyLong_AsLongAndOverflow(ordinal, &overflow);
    if (position >= 0 && position < PyTuple_GET_SIZE(entries)) {
      PyObject* entry = PyTuple_GET_ITEM(entries, position);
      if (entry != Py_None) return py::reinterpret_borrow<py::object>(entry);
    }
  }
  const py::handle view = PyTuple_GET_ITEM(columns.ptr(), kView);
  py::object device = checked(call_python(py::object(view.attr(interned("at"))).ptr(), ordinal));
  if (!attribute) return device;
  const py::object name = interned(attribute);
  return checked(parking_at_exit([&] { return PyObject_GetAttr(device.ptr(), name.ptr()); }));
}

// Runs `body` on the only argument, which may be given by position or as `keyword`.
template <typename Body>
PyObject* with_argument(const char* function, const char* keyword, PyObject* const* arguments,
                        Py_ssize_t positional, PyObject* names, Body&& body) {
  const Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
  if (positional + named != 1 ||
      (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, 0), keyword) != 0)) {
    return PyErr_Format(PyExc_TypeError, "%s() takes exactly one argument, %s", function, keyword);
  }
  return translating_exceptions([&] { return body(arguments[0]); });
}

PyObject* get_free_memory_bytes(PyObject*, PyObject* const* arguments, Py_ssize_t positional,
                                PyObject* names) {
  return with_argument(__func__, "device_idx", arguments, positional, names, [](PyObject* ordinal) {
    return free_memory(look_up(ordinal, kDevices, nullptr).ptr());
  });
}

PyObject* get_device_uuid(PyObject*, PyObject* const* arguments, Py_ssize_t positional,
                          PyObject* names) {
  return with_argument(__func__, "device_idx", arguments, positional, names, [](PyObject* ordinal) {
    return look_up(ordinal, kUuids, "uuid").release().ptr();
  });
}

PyObject* device_id_to_physical_device_id(PyObject*, PyObject* const* arguments,
                                          Py_ssize_t positional, PyObject* names) {
  return with_argument(__func__, "device_id", arguments, positional, names, [](PyObject* ordinal) {
    return look_up(ordinal, kIndices, "nvml_index").release().ptr();
  });
}

#define GPUPROBE_HELPER(name, keyword, doc) \
  {#name, as_method(name), METH_FASTCALL | METH_KEYWORDS, #name "(" keyword ")\n--\n\n" doc}
PyMethodDef helpers[] = {
    GPUPROBE_HELPER(get_free_memory_bytes, "device_idx",
                    "Free memory in bytes of the device with this CUDA ordinal."),
    GPUPROBE_HELPER(get_device_uuid, "device_idx",
                    "The UUID, 'GPU-...' or 'MIG-...', of the device with this CUDA ordinal."),
    GPUPROBE_HELPER(device_id_to_physical_device_id, "device_id",
                    "NVML's index for this CUDA ordinal; the parent's for a MIG slice."),
    {},
};
#undef GPUPROBE_HELPER

}  // namespace

void register_ordinals(py::module_& module) {
  cache = new Cache{py::none(), {}, {}, 0, py::none()};
#ifdef Py_GIL_DISABLED
  // The thread that held the cache's lock may not exist in a child.
  host::call_in_forked_children([] { cache->resolve.ptr()->ob_mutex = PyMutex{}; });
#endif
  if (PyModule_AddFunctions(module.ptr(), helpers) < 0) throw py::error_already_set();
  module.def("current_view", [] { return py::object(py::tuple(current_columns())[kView]); });
  module.def(
      "set_view_resolver", [](py::object resolve) { cache->resolve = std::move(resolve); },
      py::arg("resolve"));
}

}  // namespace gpuprobe::python
