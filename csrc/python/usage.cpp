// Windows, and the meter on a history that is given. gpuprobe/_usage has checked the arguments.
#include <pybind11/stl.h>

#include "python/catalog.hpp"
#include "python/sampler.hpp"
#include "python/waiting.hpp"
#include "sampling/power_poll.hpp"
#include "usage/window.hpp"

namespace gpuprobe::python {
namespace {

using Counting = usage::Window::Counting;

// Waits just long enough for a worker that does not answer to count as hung from then on. On many
// GPUs the costly calls alone can take a part of that.
void await_end(usage::Ends& ends) {
  constexpr double kLongestCost = 0.25;
  const double extra = 0.02 + std::min(ends.cost(), kLongestCost);
  await_readout(ends, workers::patience(workers::Lane::kQuick) + extra);
}

// Null if the sampler has stopped for good. `counts` is None for a window with no energy, and
// else whether it must read the counter at both ends.
std::unique_ptr<usage::Window> open_window(const OwnedSampler& self,
                                           std::vector<std::size_t> columns, const SharedPlan& plan,
                                           std::optional<bool> counts) {
  const Counting counting = !counts   ? Counting::kNever
                            : *counts ? Counting::kAlways
                                      : Counting::kWhereAffordable;
  constexpr double kLongestStart = 5;
  nvml::session::prepare();
  if (!self.native->hold()) return nullptr;
  auto window =
      std::make_unique<usage::Window>(self.native, std::move(columns), plan.plan, counting);
  await_first_sample(*self.native, kLongestStart);
  const Posted ends(window->read_first_end());
  await_end(*ends);
  window->open(*ends);
  return window;
}

// Gives its length. It waits at most `seconds` for the last sample of a sampler that ends with it.
double close_window(usage::Window& window, double seconds) {
  const double until = os::now() + seconds;
  try {
    {
      const Posted ends(window.read_last_end());
      await_end(*ends);
      window.stop(*ends);
    }
    window.release(true);
    await_thread(window.sampler(), until - os::now());
  } catch (const py::error_already_set&) {
    window.close();
    throw;
  }
  window.close();
  return window.seconds();
}

// By device: its energy, its tallies by metric, and its trouble. gpuprobe/_usage/sums.py names
// them.
py::list window_results(const usage::Window& window) {
  std::vector<py::object> names;
  names.reserve(window.metrics().size());
  for (const reading::MetricId id : window.metrics())
    names.push_back(interned(reading::metric(id).name));
  py::list devices;
  for (std::size_t device = 0; device < window.width(); ++device) {
    py::dict tallies;
    for (std::size_t i = 0; i < names.size(); ++i) {
      const std::optional<usage::Tally> tally = window.tally(i, device);
      if (!tally) continue;
      const auto& [peak, integral, seconds, change, by_flags] = *tally;
      tallies[names[i]] = py::make_tuple(peak, integral, seconds, change, by_flags);
    }
    const auto [status, since, was_silent] = window.trouble(device);
    devices.append(py::make_tuple(window.energy(device).fields(), tallies,
                                  py::make_tuple(status, since, was_silent)));
  }
  return devices;
}

// For tests and for recorded sensors. A poll is a time, the instant and the mean power, the counter
// and the limit, each NaN if it was not read. The blocks are in the order of their ends.
std::vector<std::array<double, 9>> replay_power(
    const std::vector<std::array<double, 5>>& polls,
    const std::vector<std::pair<double, double>>& blocks) {
  constexpr double kLasts =
      sampling::time_until_late(sampling::kPowerInterval, workers::Lane::kQuick);
  reading::PowerHistory history;
  history.start();
  std::vector<std::array<double, 9>> energies;
  std::vector<usage::Meter> meters;
  meters.reserve(blocks.size());
  for (const auto& block : blocks) meters.emplace_back(block.first);
  for (const auto& [time, watts, mean_watts, counter, limit] : polls) {
    if (!std::isnan(counter)) history.take_counter(counter, time);
    history.take_power({time, time + kLasts, watts, true, mean_watts, limit});
    for (std::size_t i = energies.size(); i < blocks.size(); ++i) {
      if (i == energies.size() && time >= blocks[i].second) {
        energies.push_back(meters[i].used(history, blocks[i].second).fields());
      } else if (time > blocks[i].first) {
        meters[i].follow(history, std::min(time, blocks[i].second));
      }
    }
  }
  return energies;
}

}  // namespace

void register_usage(py::module_& module) {
  define_class<usage::Window>(module, "Window")
      .def("close", close_window)
      .def("results", window_results);
  module.def("open_window", open_window);
  module.def("replay_power", replay_power);
}

}  // namespace gpuprobe::python
