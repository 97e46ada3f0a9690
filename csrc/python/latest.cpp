// _core.Latest: the base class that gives gpuprobe.Sampler its one hot method.
#include "python/bindings.hpp"
#include "python/gil.hpp"
#include "python/sampler.hpp"

namespace gpuprobe::python {
namespace {

struct State {
  py::object owner;  // Keeps `sampler` alive.
  const nvml::Sampler* sampler;
  py::dict rows;     // By metric, its first cell.
  py::dict columns;  // By CUDA ordinal. Both hold only str and int, and never change.
};

struct LatestObject {
  PyObject base;
  State* state;
};

State*& state_of(PyObject* self) { return reinterpret_cast<LatestObject*>(self)->state; }

// Negative unless the arguments are a known metric and ordinal, and the sampler has started.
Py_ssize_t usual_cell(const State& state, PyObject* metric, PyObject* device) {
  if (!PyUnicode_CheckExact(metric) || !PyLong_CheckExact(device)) return -1;
  PyObject* row = PyDict_GetItemWithError(state.rows.ptr(), metric);
  PyObject* column = PyDict_GetItemWithError(state.columns.ptr(), device);
  if (!row || !column || state.sampler->ring().written() == 0) return -1;
  return PyLong_AsSsize_t(row) + PyLong_AsSsize_t(column);
}

PyObject* latest(PyObject* self, PyObject* const* arguments, Py_ssize_t positional,
                 PyObject* names) {
  const State* state = state_of(self);
  if (!state) return PyErr_Format(PyExc_TypeError, "this Sampler's __init__ has not been called");
  return translating_exceptions([&] {
    Py_ssize_t cell =
        positional == 2 && !names ? usual_cell(*state, arguments[0], arguments[1]) : -1;
    if (cell < 0) {  // Python knows the other ways to name a device, and words the errors.
      const py::object find = py::handle(self).attr(interned("_cell"));
      cell = PyLong_AsSsize_t(checked(parking_at_exit([&] {
                                return PyObject_Vectorcall(find.ptr(), arguments,
                                                           static_cast<std::size_t>(positional),
                                                           names);
                              })).ptr());
    }
    const std::size_t cells = state->sampler->ring().width() - 1;
    if (static_cast<std::size_t>(cell) >= cells) throw std::out_of_range("no such cell");
    return PyFloat_FromDouble(state->sampler->latest(static_cast<std::size_t>(cell)));
  });
}

int latest_init(PyObject* self, PyObject* arguments, PyObject*) {
  PyObject* owner = nullptr;
  PyObject* rows = nullptr;
  PyObject* columns = nullptr;
  if (!PyArg_ParseTuple(arguments, "OO!O!", &owner, &PyDict_Type, &rows, &PyDict_Type, &columns)) {
    return -1;
  }
  const PyObject* done = translating_exceptions([&] {
    if (state_of(self)) throw std::logic_error("a Sampler cannot be initialised twice");
    const nvml::Sampler* sampler = py::handle(owner).cast<const OwnedSampler&>().native.get();
    state_of(self) = new State{py::reinterpret_borrow<py::object>(owner), sampler,
                               py::reinterpret_borrow<py::dict>(rows),
                               py::reinterpret_borrow<py::dict>(columns)};
    return self;
  });
  return done ? 0 : -1;
}

void latest_dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete state_of(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyMethodDef methods[] = {
    {"latest", as_method(latest), METH_FASTCALL | METH_KEYWORDS,
     "latest($self, /, metric, device=0)\n--\n\n"
     "The last value read, or NaN if that failed. It asks no driver, and keeps the GIL."},
    {},
};
PyType_Slot slots[] = {
    {Py_tp_new, as_slot(PyType_GenericNew)},
    {Py_tp_init, as_slot(latest_init)},
    {Py_tp_dealloc, as_slot(latest_dealloc)},
    {Py_tp_methods, methods},
    {},
};
PyType_Spec spec = {"gpuprobe._core.Latest", sizeof(LatestObject), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

}  // namespace

void register_latest(py::module_& module) {
  module.attr("Latest") = checked(PyType_FromSpec(&spec));
}

}  // namespace gpuprobe::python
