#include "python/records.hpp"

#include <structmember.h>

#include <cstddef>

namespace gpuprobe::python {
namespace {

// Memory keeps C numbers and makes an int only of the field that is read. As a named tuple it
// would spend longer on the other four than the rest of the call takes.
struct MemoryObject {
  PyObject base;
  nvml::Memory value;
};

PyTypeObject* memory_type = nullptr;

PyObject* memory_fields(PyObject* self) {
  const nvml::Memory& memory = reinterpret_cast<MemoryObject*>(self)->value;
  return Py_BuildValue("KKKKO", memory.total, memory.free, memory.used, memory.reserved,
                       memory.unified ? Py_True : Py_False);
}

PyObject* memory_new(PyTypeObject*, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"total", "free", "used", "reserved", "unified", nullptr};
  nvml::Memory memory{};
  int unified = 0;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "KKK|Kp:Memory", const_cast<char**>(names),
                                   &memory.total, &memory.free, &memory.used, &memory.reserved,
                                   &unified)) {
    return nullptr;
  }
  memory.unified = unified != 0;
  return to_python(memory);
}

void memory_dealloc(PyObject* self) {
  PyObject_Free(self);
  Py_DECREF(memory_type);
}

PyObject* memory_repr(PyObject* self) {
  const nvml::Memory& memory = reinterpret_cast<MemoryObject*>(self)->value;
  return PyUnicode_FromFormat(
      "gpuprobe.Memory(total=%llu, free=%llu, used=%llu, reserved=%llu, unified=%s)", memory.total,
      memory.free, memory.used, memory.reserved, memory.unified ? "True" : "False");
}

PyObject* memory_compare(PyObject* self, PyObject* other, int operation) {
  if (!Py_IS_TYPE(other, memory_type) || (operation != Py_EQ && operation != Py_NE)) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  return translating_exceptions([&] {
    return PyObject_RichCompare(checked(memory_fields(self)).ptr(),
                                checked(memory_fields(other)).ptr(), operation);
  });
}

Py_hash_t memory_hash(PyObject* self) {
  const auto fields = py::reinterpret_steal<py::object>(memory_fields(self));
  return fields ? PyObject_Hash(fields.ptr()) : -1;
}

PyObject* memory_reduce(PyObject* self, PyObject*) {
  return Py_BuildValue("ON", memory_type, memory_fields(self));
}

PyMemberDef memory_members[] = {
    {"total", T_ULONGLONG, offsetof(MemoryObject, value.total), READONLY, "Bytes installed."},
    {"free", T_ULONGLONG, offsetof(MemoryObject, value.free), READONLY, "Bytes unallocated."},
    {"used", T_ULONGLONG, offsetof(MemoryObject, value.used), READONLY, "Bytes allocated."},
    {"reserved", T_ULONGLONG, offsetof(MemoryObject, value.reserved), READONLY,
     "Bytes that the driver keeps. Old drivers count them as used, and give 0 here."},
    {"unified", T_BOOL, offsetof(MemoryObject, value.unified), READONLY,
     "True where the GPU shares the host's memory, and the figures are the host's."},
    {},
};
PyMethodDef memory_methods[] = {{"__reduce__", memory_reduce, METH_NOARGS, nullptr}, {}};
PyType_Slot memory_slots[] = {
    {Py_tp_doc, const_cast<char*>("A device's memory at one moment, in bytes.")},
    {Py_tp_new, as_slot(memory_new)},
    {Py_tp_dealloc, as_slot(memory_dealloc)},
    {Py_tp_repr, as_slot(memory_repr)},
    {Py_tp_richcompare, as_slot(memory_compare)},
    {Py_tp_hash, as_slot(memory_hash)},
    {Py_tp_members, memory_members},
    {Py_tp_methods, memory_methods},
    {},
};
PyType_Spec memory_spec = {"gpuprobe.Memory", sizeof(MemoryObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, memory_slots};

// The other records are named tuples of two fields.
struct Pair {
  const char* name;
  const char* doc;
  PyStructSequence_Field fields[3];
  PyTypeObject* type = nullptr;

  py::handle create_type() {
    PyStructSequence_Desc description = {name, doc, fields, 2};
    type = PyStructSequence_NewType(&description);
    return checked(reinterpret_cast<PyObject*>(type)).release();
  }

  // Takes over both references.
  PyObject* make(PyObject* first, PyObject* second) const {
    PyObject* pair = first && second ? PyStructSequence_New(type) : nullptr;
    if (!pair) {
      Py_XDECREF(first);
      Py_XDECREF(second);
      return nullptr;
    }
    PyStructSequence_SetItem(pair, 0, first);
    PyStructSequence_SetItem(pair, 1, second);
    return pair;
  }
};

Pair utilization_record = {"gpuprobe.Utilization",
                           "How busy a GPU was over the driver's last sampling period.",
                           {{"gpu", "Percent of the time in which a kernel ran."},
                            {"memory", "Percent of the time in which memory was accessed."}}};
Pair clocks_record = {"gpuprobe.Clocks",
                      "A GPU's clock rates.",
                      {{"sm", "MHz of the multiprocessors."}, {"memory", "MHz of the memory."}}};
Pair process_record = {"gpuprobe.Process",
                       "A process that is using a device.",
                       {{"pid", "As the driver sees it, which may be outside this container."},
                        {"used_memory", "Bytes, or None where the driver does not know."}}};

}  // namespace

PyObject* to_python(const nvml::Memory& memory) {
  MemoryObject* object = PyObject_New(MemoryObject, memory_type);
  if (object) object->value = memory;
  return reinterpret_cast<PyObject*>(object);
}

PyObject* to_python(const nvmlUtilization_t& utilization) {
  return utilization_record.make(PyLong_FromUnsignedLong(utilization.gpu),
                                 PyLong_FromUnsignedLong(utilization.memory));
}

PyObject* to_python(const nvml::Clocks& clocks) {
  return clocks_record.make(PyLong_FromUnsignedLong(clocks.sm),
                            PyLong_FromUnsignedLong(clocks.memory));
}

PyObject* to_python(const std::vector<nvml::Process>& processes) {
  return translating_exceptions([&] {
    py::list list;
    for (const auto& [pid, bytes, kind] : processes) {
      list.append(checked(process_record.make(PyLong_FromUnsignedLong(pid),
                                              bytes ? to_python(*bytes) : Py_NewRef(Py_None))));
    }
    return list.release().ptr();
  });
}

void register_records(py::module_& module) {
  const py::handle memory = checked(PyType_FromSpec(&memory_spec)).release();
  memory_type = reinterpret_cast<PyTypeObject*>(memory.ptr());
  module.attr("Memory") = memory;
  module.attr("Utilization") = utilization_record.create_type();
  module.attr("Clocks") = clocks_record.create_type();
  module.attr("Process") = process_record.create_type();
}

}  // namespace gpuprobe::python
