#include "sampling/power_poll.hpp"

#include <cmath>

#include "reading/plan.hpp"
#include "sampling/budget.hpp"

namespace gpuprobe::sampling {
namespace {

using reading::Device;
using reading::MetricId;

// The higher of the limit in force and the default, each read as often as a sampler would.
double power_limit(Device& device) {
  double watts = nvml::kNoValue;
  for (const MetricId id : {reading::kPowerLimit, reading::kPowerLimitDefault}) {
    const bool is_costly = device.cost(id).is_costly();
    const double age = is_costly ? os::kNever : reading::metric(id).interval;
    if (const auto known = device.recent(id).find(os::now() - age)) {
      watts = std::fmax(watts, known->value);
    } else if (!is_costly) {
      watts = std::fmax(watts, reading::read_directly(id, device).value);
    }
  }
  return watts;
}

// Never destroyed, since threads may use it during the exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only for want of memory.
const auto* const kBothPowers = new reading::Plan({reading::kPowerInstant, reading::kPowerAverage});

}  // namespace

void poll_power(Device& device) {
  reading::PowerHistory& history = device.power_history();
  const double cost = device.cost(reading::kPowerInstant).seconds() +
                      (history.has_instant_power() ? 0 : device.cost(reading::kPower).seconds());
  const double interval = cost < reading::kCostly ? kPowerInterval : affordable_interval(cost);
  if (os::now() < history.polled_at() + 0.75 * interval) {
    const auto newer = device.recent(reading::kPower).find(history.polled_at());
    if (!newer || cost >= reading::kCostly || history.has_last(newer->value)) return;
  }

  history.start();
  Device* const devices[] = {&device};
  nvml::Reading both[2];
  reading::read_directly(*kBothPowers, devices, 1, both);
  const bool is_instant = nvml::ok(both[0].status);
  const double watts = (is_instant ? both[0] : read_directly(reading::kPower, device)).value;
  const double lasts = time_until_late(interval, workers::Lane::kQuick);
  // After a suspension or a hang, only the counter tells what was used meanwhile.
  if (os::now() > std::max(history.polled_at(), history.counted_at()) + lasts)
    read_directly(reading::kEnergy, device);
  const double limit = power_limit(device), now = os::now();
  history.take_power(
      {now, now + lasts, watts, is_instant, is_instant ? both[1].value : nvml::kNoValue, limit});
}

}  // namespace gpuprobe::sampling
