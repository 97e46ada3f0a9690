// Many readings for one release of the GIL.
#include <pybind11/stl.h>

#include "nvml/metrics.hpp"
#include "python/device.hpp"
#include "python/gil.hpp"
#include "python/table.hpp"

namespace gpuprobe::python {
namespace {

// Fills `table`, which is float64 and shaped (metrics, devices). Returns the failures as
// (row, column, status), and the columns whose memory figures are the host's.
py::tuple read_table(const py::tuple& devices, const std::vector<std::size_t>& metric_ids,
                     const py::buffer& table) {
  std::vector<nvml::Device*> natives;
  for (const py::handle device : devices) natives.push_back(native_device(device).get());
  const std::vector<const nvml::Metric*> metrics = nvml::metrics_with_ids(metric_ids);

  const std::size_t width = natives.size();
  std::vector<nvml::Status> statuses(metrics.size() * width);
  const Table cells(table, statuses.size());

  std::vector<std::size_t> unified;
  without_gil([&] {
    for (std::size_t column = 0; column < width && !metrics.empty(); ++column) {
      double* values = cells.data() + column;
      if (nvml::read_metrics(*natives[column], metrics, values, &statuses[column], width)) {
        unified.push_back(column);
      }
    }
  });

  py::list failures;
  for (std::size_t cell = 0; cell < statuses.size(); ++cell) {
    if (nvml::ok(statuses[cell])) continue;
    failures.append(py::make_tuple(cell / width, cell % width, statuses[cell]));
  }
  return py::make_tuple(failures, unified);
}

}  // namespace

void register_snapshot(py::module_& module) {
  py::list names;
  for (const nvml::Metric& metric : nvml::all_metrics()) names.append(metric.name);
  module.attr("METRICS") = py::tuple(names);
  module.def("read_table", read_table, py::arg("devices"), py::arg("metric_ids"), py::arg("table"));
}

}  // namespace gpuprobe::python
