// The helpers that take a CUDA ordinal.
//
// Python decides what an ordinal means (gpuprobe/_devices/cuda_view.py), and leaves its view here,
// in the only cache of it.
// That holds while the variables and the listing behind it stay the same, which every call checks.
// A helper that finds no answer asks Python for the device.
#include <pybind11/critical_section.h>

#include <cstring>
#include <optional>
#include <string>

#include "os/host.hpp"
#include "python/arguments.hpp"
#include "python/device.hpp"
#include "python/gil.hpp"
#include "reading/enumeration.hpp"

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
  for (char** entry = os::environment(); entry && *entry; ++entry) {
    if ((*entry)[0] != 'C' || (*entry)[1] != 'U') continue;
    take_value(*entry, "CUDA_VISIBLE_DEVICES=", variables.visible);
    take_value(*entry, "CUDA_DEVICE_ORDER=", variables.order);
  }
  return variables;
}

using Setting = std::optional<std::string>;

bool equal(const Setting& kept, const char* text) {
  return kept && text ? std::strcmp(kept->c_str(), text) == 0 : !kept && !text;
}

py::object decode_setting(const char* text) {
  return text ? checked(PyUnicode_DecodeFSDefault(text)) : py::none();
}

Setting encode_setting(py::handle text) {
  if (text.is_none()) return std::nullopt;
  return std::string(py::bytes(checked(PyUnicode_EncodeFSDefault(text.ptr()))));
}

// Tuples by ordinal, in which UUIDs and indices are None where unknown, and the View itself.
enum Column { kDevices, kUuids, kIndices, kView };

struct Kept {
  py::dict guard;  // Only there to be locked, on a free-threaded Python.
  Setting visible;
  Setting order;
  std::uint64_t epoch = 0;  // No listing has this one.
  bool is_lasting = false;  // A view that rests on a failure is for Python to check again.
  py::object columns;
  py::object device_at;
};
Kept* kept = nullptr;  // Never destroyed: it holds Python objects.

// Null if what is kept no longer holds.
py::object kept_column(Column column, bool must_last = true) {
  const Variables variables = read_variables();
  const py::scoped_critical_section lock(kept->guard);
  const bool holds = (kept->is_lasting || !must_last) && kept->epoch == reading::listing_epoch() &&
                     equal(kept->visible, variables.visible) && equal(kept->order, variables.order);
  return py::reinterpret_borrow<py::object>(holds ? PyTuple_GET_ITEM(kept->columns.ptr(), column)
                                                  : nullptr);
}

void keep_view(const py::object& view, py::handle visible, py::handle order, std::uint64_t epoch,
               bool is_lasting, const py::tuple& devices, const py::tuple& uuids,
               const py::tuple& indices) {
  native_devices(devices);  // The helpers take their types on trust.
  Setting settings[] = {encode_setting(visible), encode_setting(order)};
  py::object columns =
      py::make_tuple(devices, uuids, indices, view);  // The old die after the lock.
  const py::scoped_critical_section lock(kept->guard);
  kept->visible = std::move(settings[0]);
  kept->order = std::move(settings[1]);
  kept->epoch = epoch;
  kept->is_lasting = is_lasting;
  std::swap(kept->columns, columns);
}

template <bool must_last>
PyObject* kept_view(PyObject*, PyObject*) {
  py::object view = kept_column(kView, must_last);
  return view ? view.release().ptr() : Py_NewRef(Py_None);
}

// Null for anything but a plain int in range.
py::object kept_entry(Column column, PyObject* ordinal) {
  const py::object entries = PyLong_CheckExact(ordinal) ? kept_column(column) : py::object();
  if (!entries) return {};
  int overflow = 0;
  const long position = PyLong_AsLongAndOverflow(ordinal, &overflow);
  if (position < 0 || position >= PyTuple_GET_SIZE(entries.ptr())) return {};
  PyObject* entry = PyTuple_GET_ITEM(entries.ptr(), position);
  return py::reinterpret_borrow<py::object>(entry == Py_None ? nullptr : entry);
}

// By Column.
Parameters<1> helper_parameters[] = {{"get_free_memory_bytes", {"device_idx"}},
                                     {"get_device_uuid", {"device_idx"}},
                                     {"device_id_to_physical_device_id", {"device_id"}}};

template <Column column>
PyObject* helper(PyObject*, PyObject* const* arguments, Py_ssize_t positional, PyObject* names) {
  return translating_exceptions([&] {
    PyObject* ordinal = helper_parameters[column].match(arguments, positional, names)[0];
    py::object entry = kept_entry(column, ordinal);
    if (!entry) {
      entry = checked(call_python(kept->device_at.ptr(), ordinal));
      const char* attribute = column == kUuids ? "uuid" : "nvml_index";
      if (column != kDevices) {
        return parking_at_exit([&] { return PyObject_GetAttrString(entry.ptr(), attribute); });
      }
      native_device(entry);  // free_memory takes its type on trust.
    }
    return column == kDevices ? free_memory(entry.ptr()) : entry.release().ptr();
  });
}
constexpr auto get_free_memory_bytes = helper<kDevices>;
constexpr auto get_device_uuid = helper<kUuids>;
constexpr auto device_id_to_physical_device_id = helper<kIndices>;

#define GPUPROBE_HELPER(name, keyword, doc)               \
  {#name, as_method(name), METH_FASTCALL | METH_KEYWORDS, \
   #name                                                  \
   "(" keyword ")\n--\n\n" doc "\n\nArgs:\n    " keyword  \
   ": A CUDA ordinal.\n\nRaises:\n    GpuProbeError: If there is no such device, or it fails."}
PyMethodDef helpers[] = {
    GPUPROBE_HELPER(get_free_memory_bytes, "device_idx",
                    "Free memory in bytes of the device with this CUDA ordinal."),
    GPUPROBE_HELPER(get_device_uuid, "device_idx",
                    "The UUID, 'GPU-...' or 'MIG-...', of the device with this CUDA ordinal."),
    GPUPROBE_HELPER(device_id_to_physical_device_id, "device_id",
                    "NVML's index for this CUDA ordinal; the parent's for a MIG slice."),
    {"kept_view", kept_view<true>, METH_NOARGS, nullptr},
    {"last_view", kept_view<false>, METH_NOARGS, nullptr},
    {},
};
#undef GPUPROBE_HELPER

}  // namespace

void register_ordinals(py::module_& module) {
  kept = new Kept;
  for (Parameters<1>& parameters : helper_parameters) parameters.intern();
#ifdef Py_GIL_DISABLED
  // The thread that held the lock may not exist in a child.
  os::call_in_forked_children([] { kept->guard.ptr()->ob_mutex = PyMutex{}; });
#endif
  if (PyModule_AddFunctions(module.ptr(), helpers) < 0) throw py::error_already_set();
  module.def("keep_view", keep_view, "view"_a, "visible"_a, "order"_a, "epoch"_a, "is_lasting"_a,
             "devices"_a, "uuids"_a, "indices"_a);
  module.def("cuda_variables", [] {
    const Variables variables = read_variables();
    return record("visible"_a = decode_setting(variables.visible),
                  "order"_a = decode_setting(variables.order));
  });
  module.def("set_device_lookup",
             [](py::object device_at) { kept->device_at = std::move(device_at); });
}

}  // namespace gpuprobe::python
