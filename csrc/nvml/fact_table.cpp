#include "nvml/fact_table.hpp"

#include <algorithm>
#include <chrono>
#include <climits>

#include "nvml/facts.hpp"
#include "nvml/links.hpp"

namespace gpuprobe::nvml {
namespace {

constexpr unsigned kMostCpus = 8192;  // Linux's own limit.

Status cuda_version(const Subject& of, FactValue& value) {
  int version = 0;
  const Status status = of.nvml.nvmlSystemGetCudaDriverVersion(&version);
  value = {version};
  return status;
}

Status pci_bus_id(const Subject& of, FactValue& value) {
  std::string text;
  const Status status = read_pci_bus_id(of.nvml, of.gpu, text);
  value = {text};
  return status;
}

Status compute_capability(const Subject& of, FactValue& value) {
  std::pair<int, int> version;
  const Status status = read_compute_capability(of.nvml, of.gpu, version);
  value = {version.first, version.second};
  return status;
}

template <auto symbol, unsigned... arguments>
Status number(const Subject& of, FactValue& value) {
  unsigned result = 0;
  const Status status = (of.nvml.*symbol)(of.gpu, arguments..., &result);
  value = {result};
  return status;
}

template <auto symbol>
Status two_numbers(const Subject& of, FactValue& value) {
  unsigned first = 0, second = 0;
  const Status status = (of.nvml.*symbol)(of.gpu, &first, &second);
  value = {first, second};
  return status;
}

template <auto symbol, unsigned... arguments>
Status error_count(const Subject& of, FactValue& value) {
  unsigned long long count = 0;
  const Status status = (of.nvml.*symbol)(of.gpu, arguments..., &count);
  value = {static_cast<std::int64_t>(count)};
  return ok(status) && count >= UINT_MAX ? kImpossible : status;  // All ones is no count.
}

template <auto symbol>
Status text(const Subject& of, FactValue& value) {
  char buffer[96] = {};
  const Status status = (of.nvml.*symbol)(of.gpu, buffer, unsigned{sizeof buffer});
  value = {std::string(buffer, strnlen(buffer, sizeof buffer))};
  return status;
}

// The device's and the board's.
Status pci_ids(const Subject& of, FactValue& value) {
  nvmlPciInfo_t pci{};
  const Status status = of.nvml.nvmlDeviceGetPciInfo_v3(of.gpu, &pci);
  value = {pci.pciDeviceId, pci.pciSubSystemId};
  return status;
}

// For each process that has worked in the last second: its pid, then its percent of the time.
Status process_utilization(const Subject& of, FactValue& value) {
  using namespace std::chrono;
  const auto since = static_cast<unsigned long long>(
      duration_cast<microseconds>(system_clock::now().time_since_epoch() - 1s).count());
  unsigned count = 1024;  // The driver's own buffer holds about a hundred.
  std::vector<nvmlProcessUtilizationSample_t> samples(count);
  const Status status =
      of.nvml.nvmlDeviceGetProcessUtilization(of.gpu, samples.data(), &count, since);
  if (status == NVML_ERROR_NOT_FOUND) return NVML_SUCCESS;  // None has.
  if (!ok(status)) return status;
  samples.resize(std::min<std::size_t>(count, samples.size()));
  std::stable_sort(samples.begin(), samples.end(),
                   [](const auto& a, const auto& b) { return a.timeStamp < b.timeStamp; });
  for (const nvmlProcessUtilizationSample_t& sample : samples) {
    // Drivers put garbage among good samples.
    if (sample.smUtil <= 100) value.insert(value.end(), {sample.pid, sample.smUtil});
  }
  return NVML_SUCCESS;
}

template <auto symbol, unsigned... arguments>
Status number_of_pair(const Subject& of, FactValue& value) {
  unsigned result = ~0U;  // An answer that is left unwritten must not read as 0, which is "yes".
  const Status status = (of.nvml.*symbol)(of.gpu, of.peer, arguments..., &result);
  value = {result};
  return status;
}

// The numbers of the bits that the call sets.
template <auto symbol, unsigned... arguments>
Status set_of_numbers(const Subject& of, FactValue& value) {
  constexpr unsigned kWidth = sizeof(unsigned long) * CHAR_BIT;
  unsigned long words[kMostCpus / kWidth] = {};
  const Status status = (of.nvml.*symbol)(of.gpu, kMostCpus / kWidth, words, arguments...);
  for (unsigned bit = 0; bit < kMostCpus; ++bit) {
    if (words[bit / kWidth] >> bit % kWidth & 1) value.emplace_back(bit);
  }
  return status;
}

// The bus id at the other end of each link that is up. A switch may have none, or all ones.
Status nvlink_ends(const Subject& of, FactValue& value) {
  return for_each_nvlink(of.nvml, of.gpu, [&](unsigned link, bool is_up) {
    if (!is_up) return NVML_SUCCESS;
    nvmlPciInfo_t pci{};
    const Status status = of.nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(of.gpu, link, &pci);
    value.emplace_back(
        std::string(pci.busId, ok(status) ? strnlen(pci.busId, sizeof pci.busId) : 0));
    return fault_of(status) == Fault::kAbsent ? NVML_SUCCESS : status;
  });
}

// The clique, and then the bytes of the cluster's UUID. It is not ready until it has been joined.
Status fabric(const Subject& of, FactValue& value) {
  nvmlGpuFabricInfoV_t info{};
  if (const Status status = read_fabric(of.nvml, of.gpu, info); !ok(status)) return status;
  if (info.state != NVML_GPU_FABRIC_STATE_COMPLETED || !ok(info.status))
    return NVML_ERROR_NOT_READY;
  value = {info.cliqueId};
  for (const std::int64_t byte : info.clusterUuid) value.emplace_back(byte);
  return NVML_SUCCESS;
}

using L = Library;
constexpr unsigned kCorrected = NVML_MEMORY_ERROR_TYPE_CORRECTED;
constexpr unsigned kUncorrected = NVML_MEMORY_ERROR_TYPE_UNCORRECTED;

// The four counters of one part of the GPU.
// clang-format off
#define GPUPROBE_ECC_FACT(name, ...) {name, error_count<&L::nvmlDeviceGetMemoryErrorCounter, __VA_ARGS__>}
#define GPUPROBE_ECC_FACTS(part, location)                                                     \
  GPUPROBE_ECC_FACT("ecc_corrected_volatile_" part, kCorrected, NVML_VOLATILE_ECC, location),     \
  GPUPROBE_ECC_FACT("ecc_corrected_aggregate_" part, kCorrected, NVML_AGGREGATE_ECC, location),   \
  GPUPROBE_ECC_FACT("ecc_uncorrected_volatile_" part, kUncorrected, NVML_VOLATILE_ECC, location), \
  GPUPROBE_ECC_FACT("ecc_uncorrected_aggregate_" part, kUncorrected, NVML_AGGREGATE_ECC, location)
// clang-format on

constexpr Fact kFacts[] = {
    {"cuda_version", cuda_version},
    {"pci_bus_id", pci_bus_id},
    {"compute_capability", compute_capability},
    {"pci_ids", pci_ids},
    {"serial", text<&L::nvmlDeviceGetSerial>},
    {"vbios", text<&L::nvmlDeviceGetVbiosVersion>},
    {"mig_mode", two_numbers<&L::nvmlDeviceGetMigMode>},
    {"ecc_mode", two_numbers<&L::nvmlDeviceGetEccMode>},
    {"display_mode", number<&L::nvmlDeviceGetDisplayMode>},
    {"display_active", number<&L::nvmlDeviceGetDisplayActive>},
    {"power_limit_range", two_numbers<&L::nvmlDeviceGetPowerManagementLimitConstraints>},  // In mW.
    {"power_management", number<&L::nvmlDeviceGetPowerManagementMode>},
    {"application_graphics_clock", number<&L::nvmlDeviceGetApplicationsClock, NVML_CLOCK_GRAPHICS>},
    {"application_memory_clock", number<&L::nvmlDeviceGetApplicationsClock, NVML_CLOCK_MEM>},
    {"application_graphics_clock_default",
     number<&L::nvmlDeviceGetDefaultApplicationsClock, NVML_CLOCK_GRAPHICS>},
    {"application_memory_clock_default",
     number<&L::nvmlDeviceGetDefaultApplicationsClock, NVML_CLOCK_MEM>},
    {"ecc_corrected_aggregate_total",
     error_count<&L::nvmlDeviceGetTotalEccErrors, kCorrected, NVML_AGGREGATE_ECC>},
    {"ecc_uncorrected_aggregate_total",
     error_count<&L::nvmlDeviceGetTotalEccErrors, kUncorrected, NVML_AGGREGATE_ECC>},
    GPUPROBE_ECC_FACTS("dram", NVML_MEMORY_LOCATION_DRAM),
    GPUPROBE_ECC_FACTS("sram", NVML_MEMORY_LOCATION_SRAM),
    GPUPROBE_ECC_FACTS("register_file", NVML_MEMORY_LOCATION_REGISTER_FILE),
    GPUPROBE_ECC_FACTS("l1_cache", NVML_MEMORY_LOCATION_L1_CACHE),
    GPUPROBE_ECC_FACTS("l2_cache", NVML_MEMORY_LOCATION_L2_CACHE),
    GPUPROBE_ECC_FACTS("texture_memory", NVML_MEMORY_LOCATION_TEXTURE_MEMORY),
    GPUPROBE_ECC_FACTS("cbu", NVML_MEMORY_LOCATION_CBU),
    {"process_utilization", process_utilization},
    {"cpus", set_of_numbers<&L::nvmlDeviceGetCpuAffinity>},
    {"numa_nodes", set_of_numbers<&L::nvmlDeviceGetMemoryAffinity, NVML_AFFINITY_SCOPE_NODE>},
    {"own_numa_node", number<&L::nvmlDeviceGetNumaNodeId>},
    {"fabric", fabric},
    {"nvlink_ends", nvlink_ends},
    {"pcie_level", number_of_pair<&L::nvmlDeviceGetTopologyCommonAncestor>},
    {"p2p_read", number_of_pair<&L::nvmlDeviceGetP2PStatus, NVML_P2P_CAPS_INDEX_READ>},
    {"p2p_nvlink", number_of_pair<&L::nvmlDeviceGetP2PStatus, NVML_P2P_CAPS_INDEX_NVLINK>},
};
#undef GPUPROBE_ECC_FACTS
#undef GPUPROBE_ECC_FACT

}  // namespace

const Fact* find_fact(std::string_view name) {
  for (const Fact& fact : kFacts) {
    if (fact.name == name) return &fact;
  }
  return nullptr;
}

}  // namespace gpuprobe::nvml
