#include "python/bindings.hpp"

namespace {

constexpr const char* kOneInterpreter =
    "gpuprobe cannot be imported in a subinterpreter, or in a second interpreter of one process. "
    "Import it in the main one; under mod_wsgi, set WSGIApplicationGroup %{GLOBAL}.";

}  // namespace

PYBIND11_MODULE(_bindings, module, pybind11::mod_gil_not_used()) {
  using namespace gpuprobe::python;

  // The core keeps Python objects in globals, which belong to one interpreter.
  static PyInterpreterState* const owner = PyInterpreterState_Get();
  if (owner != PyInterpreterState_Get()) throw py::import_error(kOneInterpreter);

  module.doc() = "gpuprobe's native core. Private: use the gpuprobe package.";
  unlock_pybind11_in_forked_children();
  record_type = py::type::of(py::module_::import("sys").attr("implementation")).release().ptr();
  register_errors(module);
  register_system(module);
  register_records(module);
  register_catalog(module);
  register_device(module);
  register_ordinals(module);
  register_enumeration(module);
  register_plan(module);
  register_readouts(module);
  register_sampler(module);
  register_usage(module);
  register_events(module);
  register_latest(module);
  register_span(module);
  register_timeline(module);
  register_forwarding(module);
  register_dropin(module);
}

// Up to Python 3.11, pybind11 hangs on the GIL in a subinterpreter before it runs the code above.
// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__core() {
  if (PY_VERSION_HEX < 0x030C0000 && PyInterpreterState_Get() != PyInterpreterState_Main()) {
    PyErr_SetString(PyExc_ImportError, kOneInterpreter);
    return nullptr;
  }
  return PyInit__bindings();
}
