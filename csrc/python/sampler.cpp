// The sampler's controls and its windows. gpuprobe/_sampling has checked the arguments.
#include "python/sampler.hpp"

#include <pybind11/stl.h>

#include "engine/window.hpp"
#include "python/catalog.hpp"
#include "python/device.hpp"
#include "python/table.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

using Phase = engine::Sampler::Phase;

std::unique_ptr<OwnedSampler> make_sampler(const py::tuple& devices, const py::tuple& metrics,
                                           std::vector<double> intervals, std::size_t capacity) {
  if (intervals.empty() || intervals.size() != metrics.size()) {
    throw py::value_error("there must be one interval for each metric");
  }
  return std::make_unique<OwnedSampler>(std::make_shared<engine::Sampler>(
      native_devices(devices), metrics_named(metrics), std::move(intervals), capacity));
}

template <Phase phase>
bool wait_for(const OwnedSampler& self, double seconds) {
  return answering_signals(os::now() + seconds,
                           [&](double step) { return self.native->wait_for(phase, step); });
}

const engine::Sampler::Cell& cell_of(const OwnedSampler& self, std::size_t at) {
  if (at >= self.native->ring().width() - 1) throw py::index_error("no such cell");
  return self.native->cell(at);
}

py::object describe_cell(const OwnedSampler& self, std::size_t at) {
  const engine::Sampler::Cell& cell = cell_of(self, at);
  double age = 0;
  nvml::Reading reading{};
  self.native->between_answers([&] {
    age = os::now() - cell.asked_at;
    reading = {cell.value, cell.status, false};
  });
  return record("value"_a = reading.value, "status"_a = reading.status, "age"_a = age);
}

py::object counters(const OwnedSampler& self) {
  const engine::Sampler& sampler = *self.native;
  py::list devices;
  for (std::size_t device = 0; device < sampler.devices().size(); ++device) {
    const engine::Sampler::DeviceState& state = sampler.state(device);
    const bool is_silent = sampler.is_silent(device);
    devices.append(record("failures"_a = state.failures.load(),
                          "last_status"_a = is_silent ? nvml::kSilent : state.last_failure.load()));
  }
  return record("samples"_a = sampler.ring().written(), "missed_ticks"_a = sampler.missed_ticks(),
                "age"_a = sampler.age(), "stale"_a = sampler.is_stale(), "devices"_a = devices);
}

// One reader's place in a sampler's ring.
struct Cursor {
  std::atomic<std::uint64_t> read_up_to{0};

  // The first row to copy, the one after the last, and the first that this reader had not had.
  py::object advance(const OwnedSampler& sampler, bool only_new) {
    const std::uint64_t oldest = sampler.native->ring().oldest();
    const std::uint64_t end = sampler.native->ring().written();
    std::uint64_t unread = read_up_to.load();
    while (unread < end && !read_up_to.compare_exchange_weak(unread, end)) {
    }
    unread = std::min(unread, end);
    return record("first"_a = only_new ? std::max(unread, oldest) : oldest, "end"_a = end,
                  "unread"_a = unread);
  }
};

std::size_t copy_rows(const OwnedSampler& self, std::uint64_t first, std::size_t rows,
                      const py::buffer& table) {
  const engine::Ring& ring = self.native->ring();
  const Table cells(table, rows * ring.width());
  return without_gil([&] { return ring.copy(first, rows, cells.data()); });
}

// Waits just long enough for a worker that does not answer to count as hung from then on.
template <typename Use>
void with_ends(const engine::Window& window, Use&& use) {
  const Posted ends(window.read_ends());
  await_readout(*ends, os::now() + engine::patience(engine::Lane::kQuick) + 0.02);
  use(*ends);
}

std::unique_ptr<engine::Window> open_window(const OwnedSampler& self,
                                            std::vector<std::size_t> columns,
                                            const SharedPlan& ends) {
  auto window = std::make_unique<engine::Window>(self.native, std::move(columns), ends.plan);
  with_ends(*window, [&](const engine::Readout& readout) { window->open(readout); });
  return window;
}

void stop_window(engine::Window& window) {
  const double time = os::now();
  with_ends(window, [&](const engine::Readout& readout) { window.stop(readout, time); });
}

py::list window_results(const engine::Window& window) {
  py::list devices;
  for (std::size_t device = 0; device < window.width(); ++device) {
    py::dict tallies;
    for (std::size_t i = 0; i < window.metrics().size(); ++i) {
      const engine::Tally& tally = window.tally(i, device);
      tallies[interned(engine::metric(window.metrics()[i]).name)] =
          record("start"_a = tally.start, "end"_a = tally.end, "peak"_a = tally.peak,
                 "integral"_a = tally.integral, "seconds"_a = tally.seconds,
                 "seconds_by_flags"_a = tally.seconds_by_flags);
    }
    const engine::Trouble& trouble = window.trouble(device);
    devices.append(record("tallies"_a = tallies, "status"_a = trouble.status,
                          "since"_a = trouble.since, "was_silent"_a = trouble.was_silent,
                          "before"_a = window.overhang(device).before,
                          "after"_a = window.overhang(device).after));
  }
  return devices;
}

}  // namespace

void register_sampler(py::module_& module) {
  module.attr("PATIENCE") = engine::patience(engine::Lane::kQuick);
  define_class<engine::Window>(module, "Window")
      .def("stop", stop_window)
      .def("close", &engine::Window::close)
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
      .def("is_inherited", [](const OwnedSampler& self) { return self.native->is_inherited(); })
      .def("value",
           [](const OwnedSampler& self, std::size_t at) { return cell_of(self, at).value.load(); })
      .def("cell", describe_cell)
      .def("copy_rows", copy_rows)
      .def("counters", counters)
      .def("open_window", open_window);

  define_class<Cursor>(module, "Cursor").def(py::init<>()).def("advance", &Cursor::advance);
}

}  // namespace gpuprobe::python
