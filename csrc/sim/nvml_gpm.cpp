// GPU performance monitoring. A metric's value is its sensor's when the second sample was taken.
#include <algorithm>

#include "sim/exports.hpp"

struct nvmlGpmSample_st {
  const Part* part = nullptr;
  std::int64_t taken_ns = 0;
  struct {
    Status status;
    double value;
  } metrics[kMostIds]{};
};

namespace {

constexpr std::int64_t kRefreshNs = 100'000'000;

// PCIe traffic does not count, since older cards have it through a getter.
bool has_gpm(const Node& node, const Part& part) {
  const auto is_present = [&](const Wire& wire) {
    double value = 0;
    return sense(part, wire, value) != NVML_ERROR_NOT_SUPPORTED;
  };
  const Wire* wires = node.gpm_metrics;
  return std::any_of(wires, wires + NVML_GPM_METRIC_PCIE_TX_PER_SEC, is_present) ||
         is_present(wires[NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC]) ||
         is_present(wires[NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC]);
}

Status take_sample(const Node& node, const Part& part, nvmlGpmSample_t sample) {
  if (!sample) return NVML_ERROR_INVALID_ARGUMENT;
  if (!has_gpm(node, part)) return NVML_ERROR_NOT_SUPPORTED;
  sample->part = &part;
  sample->taken_ns = now_ns();
  for (std::size_t id = 0; id < kMostIds; ++id) {
    sample->metrics[id].status = sense(part, node.gpm_metrics[id], sample->metrics[id].value);
  }
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t* support) {
  if (!support) return NVML_ERROR_INVALID_ARGUMENT;
  if (support->version != NVML_GPM_SUPPORT_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return answer(Call::nvmlGpmQueryDeviceSupport, device, &support->isSupportedDevice,
                [](const Target& target) {
                  const auto has_it = [&](const Part& part) { return has_gpm(*target.node, part); };
                  return has_it(target.gpu->whole) ||
                         std::any_of(target.gpu->slices, target.gpu->slices + kMostSlices, has_it);
                });
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
  Node* node = nullptr;
  if (const Status status = enter(Call::nvmlGpmSampleAlloc, node)) return status;
  if (!sample) return NVML_ERROR_INVALID_ARGUMENT;
  *sample = new nvmlGpmSample_st;
  return NVML_SUCCESS;
}

// It only frees the host's memory, so no fault of a GPU reaches it.
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
  if (!sample) return NVML_ERROR_INVALID_ARGUMENT;
  count_only(Call::nvmlGpmSampleFree);
  delete sample;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  Target target{};
  if (const Status status = enter(Call::nvmlGpmSampleGet, device, target)) return status;
  return take_sample(*target.node, *target.part, sample);
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample) {
  Target target{};
  if (const Status status = enter(Call::nvmlGpmMigSampleGet, device, target)) return status;
  if (!is_mig_parent(target)) return NVML_ERROR_INVALID_ARGUMENT;
  for (const Part& slice : target.gpu->slices) {
    if (slice.uuid[0] && slice.gpu_instance == instance)
      return take_sample(*target.node, slice, sample);
  }
  return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* query) {
  Node* node = nullptr;
  if (const Status status = enter(Call::nvmlGpmMetricsGet, node)) return status;
  if (!query || !query->sample1 || !query->sample2) return NVML_ERROR_INVALID_ARGUMENT;
  if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const nvmlGpmSample_st& first = *query->sample1;
  const nvmlGpmSample_st& second = *query->sample2;
  if (!first.part || first.part != second.part || query->numMetrics > NVML_GPM_METRIC_MAX) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  // nvml.h does not say what samples too close together give. An error lets a test notice them.
  const bool is_too_soon = second.taken_ns - first.taken_ns <= kRefreshNs;
  for (nvmlGpmMetric_t* metric = query->metrics; metric < query->metrics + query->numMetrics;
       ++metric) {
    const auto& sensed = second.metrics[metric->metricId < kMostIds ? metric->metricId : 0];
    metric->nvmlReturn = is_too_soon ? NVML_ERROR_NOT_READY : sensed.status;
    metric->value = sensed.value;
  }
  return NVML_SUCCESS;
}
