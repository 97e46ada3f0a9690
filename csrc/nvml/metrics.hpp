// Readings by name, as doubles, for callers that want many at once.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <string_view>
#include <vector>

#include "nvml/device.hpp"

namespace gpuprobe::nvml {

constexpr double kNoValue = std::numeric_limits<double>::quiet_NaN();

// The answer to one driver call, which may serve several metrics.
struct Answer {
  std::array<double, 3> values{};
  bool unified = false;
};

struct Metric {
  const char* name;
  Status (*source)(Device&, Answer&);
  std::size_t position;  // In Answer::values.
};

const std::vector<Metric>& all_metrics();
const Metric& metric_named(std::string_view name);
// An id is a position in all_metrics().
std::vector<const Metric*> metrics_with_ids(const std::vector<std::size_t>& ids);

// Reads `metrics` of one device into values[i * stride] and statuses[i * stride], with NaN for a
// failure. Metrics with one source share one call, so they agree with each other. Returns whether
// a memory figure is the host's.
bool read_metrics(Device& device, const std::vector<const Metric*>& metrics, double* values,
                  Status* statuses, std::size_t stride);

}  // namespace gpuprobe::nvml
