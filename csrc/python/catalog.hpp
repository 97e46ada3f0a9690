// Metrics by name.
#pragma once

#include <memory>

#include "python/bindings.hpp"
#include "reading/plan.hpp"

namespace gpuprobe::python {

// Throws ValueError, with the nearest name, for anything else.
reading::MetricId metric_named(PyObject* name);
std::vector<reading::MetricId> metrics_named(const py::tuple& names);

// _core.Plan
struct SharedPlan {
  std::shared_ptr<const reading::Plan> plan;
};

}  // namespace gpuprobe::python
