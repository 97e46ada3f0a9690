// Many readings at once: on the calling thread for one release of the GIL, or by the workers.
#include <pybind11/stl.h>

#include "python/catalog.hpp"
#include "python/device.hpp"
#include "python/gil.hpp"
#include "python/table.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

// Fills `array`, which is float64 and shaped (metrics, devices). Returns None, or, if any reading
// failed or is of the host's memory, the status of each cell and those devices' positions.
py::object fill(const py::buffer& array, const engine::Plan& plan,
                const std::vector<nvml::Reading>& readings) {
  const Table table(array, readings.size());
  const std::size_t rows = plan.metrics().size();
  const std::size_t columns = rows ? readings.size() / rows : 0;
  std::vector<nvml::Status> statuses;
  std::vector<std::size_t> unified;
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t row = 0; row < rows; ++row) {
      const nvml::Reading& reading = readings[column * rows + row];
      table.data()[row * columns + column] = reading.value;
      if (nvml::ok(reading.status) && !reading.is_hosts) continue;
      statuses.resize(readings.size());
      statuses[row * columns + column] = reading.status;
      if (reading.is_hosts) unified.push_back(column);
    }
  }
  return statuses.empty() ? py::none() : record("statuses"_a = statuses, "unified"_a = unified);
}

// By device, for callers that have no use for an array and must not wait for NumPy's import.
py::list by_device(const engine::Plan& plan, const std::vector<nvml::Reading>& readings) {
  const std::size_t width = plan.metrics().size();
  py::list answers;
  for (std::size_t first = 0; first < readings.size(); first += width) {
    std::vector<double> values(width);
    std::vector<nvml::Status> statuses(width);
    bool is_unified = false;
    for (std::size_t i = 0; i < width; ++i) {
      values[i] = readings[first + i].value;
      statuses[i] = readings[first + i].status;
      is_unified = is_unified || readings[first + i].is_hosts;
    }
    answers.append(
        record("values"_a = values, "statuses"_a = statuses, "is_unified"_a = is_unified));
  }
  return answers;
}

py::object read_table(const SharedPlan& self, const py::tuple& devices, const py::buffer& table) {
  std::vector<engine::Device*> natives;
  natives.reserve(devices.size());
  for (const py::handle device : devices) natives.push_back(native_device(device).get());
  std::vector<nvml::Reading> readings(natives.size() * self.plan->metrics().size());
  without_gil(
      [&] { engine::read_directly(*self.plan, natives.data(), natives.size(), readings.data()); });
  return fill(table, *self.plan, readings);
}

using PostedReadout = Posted<engine::Readout>;

std::unique_ptr<PostedReadout> post_readout(const SharedPlan& self, const py::tuple& devices) {
  auto readout = std::make_unique<PostedReadout>(
      std::make_shared<engine::Readout>(self.plan, native_devices(devices)));
  (*readout)->start();
  return readout;
}

}  // namespace

void register_plan(py::module_& module) {
  define_class<Bell>(module, "Bell").def(py::init<std::intptr_t>());

  define_batch<engine::Readout>(module, "Readout")
      .def("collect",
           [](const PostedReadout& self, const py::buffer& table) {
             self->withdraw();
             return fill(table, self->plan(), self->collect());
           })
      .def("answers",
           [](const PostedReadout& self) { return by_device(self->plan(), self->collect()); });

  define_class<SharedPlan>(module, "Plan")
      .def(py::init([](const py::tuple& names) {
        return SharedPlan{std::make_shared<engine::Plan>(metrics_named(names))};
      }))
      .def("read", read_table)
      .def("post", post_readout);
}

}  // namespace gpuprobe::python
