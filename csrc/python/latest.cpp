// _core.Latest: the base class that gives gpuprobe.Sampler its one hot method.
#include "python/arguments.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"
#include "python/sampler.hpp"

namespace gpuprobe::python {
namespace {

struct State {
  py::object owner;  // Keeps `sampler` alive.
  const sampling::Sampler* sampler;
  py::dict rows;     // By metric, its first cell.
  py::dict columns;  // By CUDA ordinal. Both hold only str and int, and never change.
};

struct LatestObject {
  PyObject base;
  State* state;
};

State*& state_of(PyObject* self) { return reinterpret_cast<LatestObject*>(self)->state; }

// Null unless these are a known metric and ordinal, of a sampler that has started in this process.
const sampling::Sampler::Cell* usual_cell(const State& state, PyObject* metric, PyObject* device) {
  if (!device || !PyUnicode_CheckExact(metric) || !PyLong_CheckExact(device)) return nullptr;
  PyObject* row = PyDict_GetItemWithError(state.rows.ptr(), metric);
  PyObject* column = PyDict_GetItemWithError(state.columns.ptr(), device);
  const sampling::Sampler& sampler = *state.sampler;
  if (!row || !column || sampler.ring().written() == 0 || sampler.is_inherited()) return nullptr;
  const auto at = static_cast<std::size_t>(PyLong_AsSsize_t(row) + PyLong_AsSsize_t(column));
  return at < sampler.cell_count() ? &sampler.cell(at) : nullptr;
}

Parameters<3> latest_parameters{"latest", {"metric", "device", "max_age"}};

PyObject* latest(PyObject* self, PyObject* const* arguments, Py_ssize_t positional,
                 PyObject* names) {
  const State* state = state_of(self);
  if (!state) return PyErr_Format(PyExc_TypeError, "this Sampler's __init__ has not been called");
  return translating_exceptions([&] {
    const auto [metric, device, max_age_given] =
        latest_parameters.match(arguments, positional, names);
    const std::optional<double> max_age = optional_seconds("max_age", max_age_given);
    if (const sampling::Sampler::Cell* cell = usual_cell(*state, metric, device)) {
      const double asked_at = cell->asked_at.load(std::memory_order_acquire);
      const double value = cell->value.load(std::memory_order_relaxed);
      if (!max_age || (value == value && os::now() - asked_at <= *max_age))
        return PyFloat_FromDouble(value);
    }
    // Python knows the other ways to name a device, and words the errors.
    const py::object slow_path = py::handle(self).attr(interned("_latest"));
    return parking_at_exit([&] {
      return PyObject_Vectorcall(slow_path.ptr(), arguments, static_cast<std::size_t>(positional),
                                 names);
    });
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
    const sampling::Sampler* sampler = py::handle(owner).cast<const OwnedSampler&>().native.get();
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
     "latest($self, /, metric, device=0, max_age=None)\n--\n\n"
     "The last value read, or NaN if that failed. It asks no driver, and keeps the GIL.\n\n"
     "Args:\n    metric: One that is sampled.\n    device: One that is sampled.\n"
     "    max_age: Seconds. If it is the budget that has left the value older, it asks the "
     "driver.\n\n"
     "Raises:\n    GpuProbeError: With `max_age`, where the read failed or is older than that."},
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
  latest_parameters.intern();
  module.attr("Latest") = checked(PyType_FromSpec(&spec));
}

}  // namespace gpuprobe::python
