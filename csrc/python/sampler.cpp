// The sampler's controls and its windows. gpuprobe/_sampler.py has checked the arguments.
#include "python/sampler.hpp"

#include <pybind11/stl.h>

#include "nvml/window.hpp"
#include "python/device.hpp"
#include "python/gil.hpp"
#include "python/table.hpp"

namespace gpuprobe::python {
namespace {

using Phase = nvml::Sampler::Phase;

std::unique_ptr<OwnedSampler> make_sampler(const py::tuple& devices,
                                           const std::vector<std::size_t>& metric_ids,
                                           std::vector<double> intervals, std::size_t capacity) {
  if (intervals.empty() || intervals.size() != metric_ids.size()) {
    throw py::value_error("there must be one interval for each metric");
  }
  std::vector<std::shared_ptr<nvml::Device>> natives;
  for (const py::handle device : devices) natives.push_back(native_device(device));
  return std::make_unique<OwnedSampler>(std::make_shared<nvml::Sampler>(
      std::move(natives), nvml::metrics_with_ids(metric_ids), std::move(intervals), capacity));
}

template <Phase phase>
bool wait_for(const OwnedSampler& self, double seconds) {
  return without_gil([&] { return self.native->wait_for(phase, seconds); });
}

// The first row to read, the one after the last, and the first that nobody had read.
py::tuple claim_rows(const OwnedSampler& self, bool only_new) {
  const std::uint64_t oldest = self.native->ring().oldest();
  const std::uint64_t end = self.native->ring().written();
  const std::uint64_t unread = std::min(self.native->mark_read(end), end);
  return py::make_tuple(only_new ? std::max(unread, oldest) : oldest, end, unread);
}

std::size_t copy_rows(const OwnedSampler& self, std::uint64_t first, std::size_t rows,
                      const py::buffer& table) {
  const nvml::Ring& ring = self.native->ring();
  const Table cells(table, rows * ring.width());
  return without_gil([&] { return ring.copy(first, rows, cells.data()); });
}

py::tuple counters(const OwnedSampler& self) {
  const nvml::Sampler& sampler = *self.native;
  py::list failures;
  for (std::size_t device = 0; device < sampler.devices().size(); ++device) {
    const auto& [count, last] = sampler.failures(device);
    failures.append(py::make_tuple(count.load(), last.load()));
  }
  return py::make_tuple(sampler.ring().written(), sampler.missed_ticks(), sampler.age(),
                        sampler.is_stale(), failures);
}

std::unique_ptr<nvml::Window> open_window(const OwnedSampler& self,
                                          const std::vector<std::size_t>& devices,
                                          bool ask_driver) {
  for (const std::size_t device : devices) {
    if (device >= self.native->devices().size()) throw py::index_error("no such device");
  }
  return without_gil(
      [&] { return std::make_unique<nvml::Window>(self.native, devices, ask_driver); });
}

py::tuple window_results(const nvml::Window& window) {
  py::list tallies;
  for (const auto& [first, last, peak, integral, seconds] : window.tallies()) {
    tallies.append(py::make_tuple(first, last, peak, integral, seconds));
  }
  return py::make_tuple(window.before(), window.after(), tallies, window.was_stale());
}

}  // namespace

void register_sampler(py::module_& module) {
  define_class<nvml::Window>(module, "Window")
      .def("close", [](nvml::Window& self) { without_gil([&] { self.close(); }); })
      .def("results", window_results);

  define_class<OwnedSampler>(module, "Sampler")
      .def(py::init(&make_sampler))
      .def("start", [](const OwnedSampler& self) { return self.native->start(); })
      .def("request_stop", [](const OwnedSampler& self,
                              bool sample_first) { self.native->request_stop(sample_first); })
      .def("wait_until_running", wait_for<Phase::kRunning>)
      .def("wait_until_ended", wait_for<Phase::kEnded>)
      .def("is_running",
           [](const OwnedSampler& self) {
             const Phase phase = self.native->phase();
             return phase == Phase::kStarting || phase == Phase::kRunning;
           })
      .def("claim_rows", claim_rows)
      .def("copy_rows", copy_rows)
      .def("counters", counters)
      .def("open_window", open_window);
}

}  // namespace gpuprobe::python
