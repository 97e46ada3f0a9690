#include "sampling/metering.hpp"

#include <cmath>
#include <thread>

namespace gpuprobe::sampling {

// The instant power is the sooner to show a change, but it misses most of the time. So it serves
// only where the counter can correct it.
void feed_meter(reading::Device& device) {
  reading::Meter& meter = device.meter();
  const auto read = [&](reading::MetricId id) {
    return device.cost(id).is_costly() ? nvml::kNoValue : reading::read_directly(id, device).value;
  };
  const bool has_counter = meter.state(os::now()).corrected_at != -os::kNever;
  const double instant = has_counter ? read(reading::kPowerInstant) : nvml::kNoValue;
  const double mean = read(reading::kPower);
  meter.take_power(std::isnan(instant) ? mean : instant, mean, os::now());
  for (const reading::MetricId id : {reading::kPowerLimit, reading::kPowerLimitDefault}) {
    if (!device.recent(id).find(os::now() - reading::metric(id).interval)) read(id);
  }
}

double known_power_limit(const reading::Device& device) {
  double watts = nvml::kNoValue;
  for (const reading::MetricId id : {reading::kPowerLimit, reading::kPowerLimitDefault}) {
    if (const auto limit = device.recent(id).find(-os::kNever))
      watts = std::fmax(watts, limit->value);
  }
  return watts;
}

void refresh_meter(reading::Device& device) {
  constexpr double kOldestPower = 0.05;
  if (!device.meter().is_started()) return;
  const double now = os::now();
  if (now > device.meter().state(now).sensed_at + kOldestPower) feed_meter(device);
}

void prepare_meter(reading::Device& device) {
  device.meter().start();
  const reading::Meter::State state = device.meter().state(os::now());
  // One more reading, just before the window's own, shows whether the counter moves in steps.
  if (!state.knows_steps && nvml::ok(reading::read_directly(reading::kEnergy, device).status)) {
    std::this_thread::sleep_for(os::Seconds(100e-6));  // Time for an idle GPU to use millijoules.
  }
  state.is_running ? refresh_meter(device) : feed_meter(device);
}

}  // namespace gpuprobe::sampling
