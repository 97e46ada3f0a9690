// The sampler's controls and its windows. gpuprobe/_sampling has checked the arguments.
#include "python/sampler.hpp"

#include <pybind11/stl.h>

#include "python/catalog.hpp"
#include "python/device.hpp"
#include "python/table.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

using Phase = sampling::Sampler::Phase;
using Pace = sampling::Sampler::Pace;

std::unique_ptr<OwnedSampler> make_sampler(const py::tuple& devices, const py::tuple& metrics,
                                           std::vector<double> intervals, const py::set& exact,
                                           const py::set& background, std::size_t capacity,
                                           std::size_t recorded) {
  if (intervals.empty() || intervals.size() != metrics.size()) {
    throw py::value_error("there must be one interval for each metric");
  }
  std::vector<Pace> paces;
  paces.reserve(metrics.size());
  for (const py::handle name : metrics) {
    const Pace usual = background.contains(name) ? Pace::kBackground : Pace::kBudgeted;
    paces.push_back(exact.contains(name) ? Pace::kExact : usual);
  }
  return std::make_unique<OwnedSampler>(std::make_shared<sampling::Sampler>(
      native_devices(devices), metrics_named(metrics), std::move(intervals), std::move(paces),
      capacity, recorded));
}

bool start_sampler(const OwnedSampler& self, double seconds) {
  nvml::session::prepare();
  if (!self.native->own()) return false;
  try {
    await_first_sample(*self.native, seconds);
  } catch (const py::error_already_set&) {
    self.native->disown(false);
    throw;
  }
  return true;
}

const sampling::Sampler::Cell& cell_of(const OwnedSampler& self, std::size_t at) {
  if (at >= self.native->cell_count()) throw py::index_error("no such cell");
  return self.native->cell(at);
}

py::object describe_cell(const OwnedSampler& self, std::size_t at) {
  const sampling::Sampler::Cell& cell = cell_of(self, at);
  double age = 0;
  nvml::Reading reading{};
  self.native->between_answers([&] {
    age = os::now() - cell.asked_at;
    reading = {cell.value, cell.status, false, 0};
  });
  return record("value"_a = reading.value, "status"_a = reading.status, "age"_a = age,
                "rationed_to"_a = cell.rationed_to.load());
}

// By metric, the fields of `LastReading` in gpuprobe/_sampling/sampler.py.
py::list last_readings(const OwnedSampler& self, std::size_t device) {
  const sampling::Sampler& sampler = *self.native;
  if (device >= sampler.devices().size()) throw py::index_error("no such device");
  std::vector<std::tuple<double, nvml::Status, bool, bool, bool>> cells;
  self.native->between_answers([&] {
    // No value is late for the time in which the whole process was suspended.
    const sampling::Sampler::DeviceState& state = sampler.state(device);
    const double now =
        std::fmin(os::now(), state.answered_at + (os::awake_now() - state.answered_at_awake));
    const bool is_hung[] = {sampler.is_silent(device, workers::Lane::kQuick),
                            sampler.is_silent(device, workers::Lane::kSlow)};
    for (std::size_t i = 0; i < sampler.metrics().size(); ++i) {
      const sampling::Sampler::Cell& cell = sampler.cell(sampler.cell_at(i, device));
      const bool is_slow = reading::metric(sampler.metrics()[i]).waits();
      cells.emplace_back(cell.value, cell.status,
                         now > cell.asked_at + sampler.time_until_late(i, device),
                         cell.rationed_to == 0 && !is_slow, is_hung[is_slow]);
    }
  });
  return py::cast(cells);
}

py::object counters(const OwnedSampler& self) {
  const sampling::Sampler& sampler = *self.native;
  py::list devices;
  for (std::size_t device = 0; device < sampler.devices().size(); ++device) {
    const sampling::Sampler::DeviceState& state = sampler.state(device);
    const bool is_silent = sampler.is_silent(device);
    devices.append(record("failures"_a = state.failures.load(),
                          "last_status"_a = is_silent ? nvml::kSilent : state.last_failure.load()));
  }
  return record("samples"_a = sampler.ring().written(), "missed_ticks"_a = sampler.missed_ticks(),
                "age"_a = sampler.age(), "stale"_a = sampler.is_stale(), "devices"_a = devices);
}

// By metric: how often it is read now, on the device that reads it least.
std::vector<double> intervals_now(const OwnedSampler& self) {
  const sampling::Sampler& sampler = *self.native;
  std::vector<double> intervals(sampler.metrics().size());
  for (std::size_t i = 0; i < intervals.size(); ++i) {
    for (std::size_t device = 0; device < sampler.devices().size(); ++device)
      intervals[i] = std::max(intervals[i], sampler.interval(i, device));
  }
  return intervals;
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
  const sampling::Ring& ring = self.native->ring();
  const Table cells(table, rows * ring.width());
  return without_gil([&] { return ring.copy(first, rows, cells.data()); });
}

}  // namespace

void register_sampler(py::module_& module) {
  module.attr("PATIENCE") = workers::patience(workers::Lane::kQuick);
  module.def("time_until_late", [](double interval) {
    return sampling::time_until_late(interval, workers::Lane::kQuick);
  });
  module.attr("SLOW_PATIENCE") = workers::patience(workers::Lane::kSlow);

  define_class<OwnedSampler>(module, "Sampler")
      .def(py::init(&make_sampler))
      .def("start", start_sampler)
      .def("stop", [](const OwnedSampler& self) { self.native->disown(true); })
      .def("abandon", [](const OwnedSampler& self) { self.native->abandon(); })
      .def("wait_until_ended", [](const OwnedSampler& self,
                                  double seconds) { return await_thread(*self.native, seconds); })
      .def("has_started",
           [](const OwnedSampler& self) { return self.native->phase() != Phase::kNew; })
      .def("is_running", [](const OwnedSampler& self) { return self.native->is_wanted(); })
      .def("is_owned", [](const OwnedSampler& self) { return self.native->is_owned(); })
      .def("windows", [](const OwnedSampler& self) { return self.native->holds(); })
      .def("is_inherited", [](const OwnedSampler& self) { return self.native->is_inherited(); })
      .def("value",
           [](const OwnedSampler& self, std::size_t at) { return cell_of(self, at).value.load(); })
      .def("cell", describe_cell)
      .def("last_readings", last_readings)
      .def("copy_rows", copy_rows)
      .def("counters", counters)
      .def("adopt_recent",
           [](const OwnedSampler& self, std::size_t at) {
             cell_of(self, at);
             self.native->adopt_recent(at);
           })
      .def("start_polling_power",
           [](const OwnedSampler& self) { self.native->start_polling_power(); })
      .def("intervals", intervals_now)
      .def("linger", [](const OwnedSampler& self) { self.native->linger(); });

  define_class<Cursor>(module, "Cursor").def(py::init<>()).def("advance", &Cursor::advance);
}

}  // namespace gpuprobe::python
