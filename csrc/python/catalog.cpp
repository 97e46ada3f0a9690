#include "python/catalog.hpp"

#include <algorithm>
#include <array>

#include "os/compiler.hpp"
#include "python/gil.hpp"

namespace gpuprobe::python {
namespace {

struct Names {
  py::dict ids;                           // It never changes after the import.
  std::array<PyObject*, 16> commonest{};  // Its first keys.
  py::object unknown_metric = py::module_::import("gpuprobe.errors").attr("unknown_metric");
};
Names* by_name = nullptr;  // Never destroyed: it holds Python objects.

py::object describe_metric(const std::string& name) {
  constexpr const char* kinds[] = {"gauge", "counter", "flags"};
  const reading::Metric& row = reading::metric(metric_named(py::str(name).ptr()));
  return record("unit"_a = row.unit.name, "kind"_a = kinds[static_cast<int>(row.kind)],
                "interval"_a = row.interval, "period"_a = row.recipe.period,
                "is_slow"_a = row.waits(), "about"_a = row.about);
}

GPUPROBE_APART reading::MetricId look_up(PyObject* name) {
  PyObject* id =
      PyUnicode_Check(name) ? PyDict_GetItemWithError(by_name->ids.ptr(), name) : nullptr;
  if (id) return PyLong_AsSize_t(id);
  if (!PyErr_Occurred()) {
    const py::object error =
        checked(call_python(by_name->unknown_metric.ptr(), name, py::tuple(by_name->ids).ptr()));
    PyErr_SetObject(PyExc_ValueError, error.ptr());
  }
  throw py::error_already_set();
}

}  // namespace

reading::MetricId metric_named(PyObject* name) {
  // The commonest come first, and a name in source code is interned too.
  const auto& commonest = by_name->commonest;
  const auto* const found = std::find(commonest.begin(), commonest.end(), name);
  return found == commonest.end() ? look_up(name)
                                  : static_cast<reading::MetricId>(found - commonest.begin());
}

std::vector<reading::MetricId> metrics_named(const py::tuple& names) {
  std::vector<reading::MetricId> ids;
  ids.reserve(names.size());
  for (const py::handle name : names) ids.push_back(metric_named(name.ptr()));
  return ids;
}

void register_catalog(py::module_& module) {
  by_name = new Names;
  for (reading::MetricId id = 0; id < reading::metric_count(); ++id) {
    const py::object name = interned(reading::metric(id).name);
    by_name->ids[name] = id;
    if (id < by_name->commonest.size()) by_name->commonest[id] = name.ptr();
  }
  module.attr("METRIC_NAMES") = py::tuple(by_name->ids);
  module.def("describe_metric", describe_metric, "name"_a);
}

}  // namespace gpuprobe::python
