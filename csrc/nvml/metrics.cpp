#include "nvml/metrics.hpp"

#include <algorithm>

#include "nvml/readings.hpp"

namespace gpuprobe::nvml {
namespace {

Status memory(Device& device, Answer& answer) {
  Memory bytes{};
  const Status status = read_memory(device, bytes);
  answer.values = {static_cast<double>(bytes.used), static_cast<double>(bytes.free),
                   static_cast<double>(bytes.total)};
  answer.unified = bytes.unified;
  return status;
}

Status utilization(Device& device, Answer& answer) {
  nvmlUtilization_t percent{};
  const Status status = read_utilization(device, percent);
  answer.values = {static_cast<double>(percent.gpu), static_cast<double>(percent.memory)};
  return status;
}

template <typename Number, Status (*read)(Device&, Number&)>
Status single(Device& device, Answer& answer) {
  Number number{};
  const Status status = read(device, number);
  answer.values = {static_cast<double>(number)};
  return status;
}

}  // namespace

const std::vector<Metric>& all_metrics() {
  // Never destroyed: a daemon thread may be reading while the process exits.
  static const auto* const metrics = new std::vector<Metric>{
      {"memory_used", memory, 0},
      {"memory_free", memory, 1},
      {"memory_total", memory, 2},
      {"gpu_util", utilization, 0},
      {"memory_util", utilization, 1},
      {"power", single<double, read_power>, 0},
      {"energy", single<double, read_energy>, 0},
      {"temperature", single<int, read_temperature>, 0},
      {"sm_clock", single<unsigned, read_sm_clock>, 0},
      {"memory_clock", single<unsigned, read_memory_clock>, 0},
  };
  return *metrics;
}

const Metric& metric_named(std::string_view name) {
  const auto has_name = [&](const Metric& metric) { return metric.name == name; };
  return *std::find_if(all_metrics().begin(), all_metrics().end(), has_name);
}

std::vector<const Metric*> metrics_with_ids(const std::vector<std::size_t>& ids) {
  std::vector<const Metric*> metrics;
  metrics.reserve(ids.size());
  for (const std::size_t id : ids) metrics.push_back(&all_metrics().at(id));
  return metrics;
}

bool read_metrics(Device& device, const std::vector<const Metric*>& metrics, double* values,
                  Status* statuses, std::size_t stride) {
  bool unified = false;
  for (auto first = metrics.begin(); first != metrics.end(); ++first) {
    const auto shares_source = [&](const Metric* other) {
      return other->source == (*first)->source;
    };
    if (std::any_of(metrics.begin(), first, shares_source)) continue;

    Answer answer;
    const Status status = (*first)->source(device, answer);
    unified = unified || answer.unified;
    for (std::size_t i = 0; i < metrics.size(); ++i) {
      if (!shares_source(metrics[i])) continue;
      statuses[i * stride] = status;
      values[i * stride] = ok(status) ? answer.values[metrics[i]->position] : kNoValue;
    }
  }
  return unified;
}

}  // namespace gpuprobe::nvml
