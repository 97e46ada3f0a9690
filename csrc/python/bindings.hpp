// The parts of gpuprobe._core, and the small tools that they share.
#pragma once

#include <pybind11/pybind11.h>

#include <string_view>

#include "os/compiler.hpp"

namespace gpuprobe::python {

namespace py = pybind11;
using namespace py::literals;

void register_errors(py::module_& module);
void register_system(py::module_& module);
void register_records(py::module_& module);
void register_device(py::module_& module);
void register_ordinals(py::module_& module);
void register_catalog(py::module_& module);
void register_plan(py::module_& module);
void register_enumeration(py::module_& module);
void register_readouts(py::module_& module);
void register_sampler(py::module_& module);
void register_usage(py::module_& module);
void register_events(py::module_& module);
void register_latest(py::module_& module);
void register_span(py::module_& module);
void register_timeline(py::module_& module);
void register_forwarding(py::module_& module);
void register_dropin(py::module_& module);
void forget_span_names();
void unlock_pybind11_in_forked_children();

// Owns the result of a call to CPython, or throws its error.
inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// A driver's text need not be UTF-8.
inline py::object decode(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

// For an attribute's name. A fresh string each time would pile up in the interpreter's caches.
inline py::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

// What crosses to Python has named fields: record("pid"_a = 7). _core.pyi declares each shape.
inline PyObject* record_type = nullptr;  // types.SimpleNamespace
template <typename... Fields>
py::object record(Fields&&... fields) {
  return py::handle(record_type)(std::forward<Fields>(fields)...);
}

// CPython's tables hold every kind of function under one pointer type.
template <typename Function>
PyCFunction as_method(Function* function) noexcept {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

template <typename Function>
void* as_slot(Function* function) noexcept {
  return reinterpret_cast<void*>(function);
}

// A class whose objects, and which itself, are left alone once the interpreter is exiting. Freeing
// them takes a lock in pybind11 which, on a free-threaded Python, a stopped daemon thread can hold.
template <typename Native>
py::class_<Native> define_class(py::module_& module, const char* name) {
  const auto setup = [](PyHeapTypeObject* type) {
    static const destructor usual = type->ht_type.tp_base->tp_dealloc;
    type->ht_type.tp_dealloc = [](PyObject* self) {
      if (Py_IsInitialized()) usual(self);
    };
  };
  py::class_<Native> type(module, name, py::custom_type_setup(setup));
  type.inc_ref();
  return type;
}

// Turns the exception that is being handled into Python's.
GPUPROBE_COLD inline void translate_exception() {
  try {
    throw;
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

// A raw entry point has no pybind11 around it to turn a C++ exception into Python's.
template <typename Body>
PyObject* translating_exceptions(Body&& body) {
  try {
    return body();
  } catch (const std::exception&) {
    translate_exception();
  }
  return nullptr;
}

}  // namespace gpuprobe::python
