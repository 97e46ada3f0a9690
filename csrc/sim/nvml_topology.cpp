// How GPUs are joined to each other and to the CPUs.
#include <algorithm>
#include <cstring>

#include "sim/exports.hpp"

namespace {

constexpr unsigned kNoPeerAccess = 5;  // NVML's peer-to-peer status "not supported".

// The links that are down come first, which catches a client that stops at one.
struct Links {
  unsigned up = 0;
  unsigned down = 0;

  Status read(const Target& target) {
    if (target.gpu->mig_enabled) return NVML_ERROR_NOT_SUPPORTED;
    const Wire* wire =
        target.node->getters[static_cast<std::size_t>(Call::nvmlDeviceGetNvLinkState)];
    for (unsigned* count : {&up, &down}) {
      double value = 0;
      if (const Status status = sense(*target.part, *wire++, value)) return status;
      *count = std::min<unsigned>(rounded<unsigned>(value), kMostLinks);
    }
    return NVML_SUCCESS;
  }
};

bool has_link_to(const Target& target, std::int64_t end) {
  Links links;
  const Number* ends = target.gpu->wiring.ends;
  return !links.read(target) && std::count(ends, ends + links.up, end);
}

// `store(target, end)` gets the other end of the link, or null if it is down.
template <typename Store>
Status about_link(Call call, nvmlDevice_t device, unsigned link, void* result, Store&& store) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  Links links;
  if (const Status status = links.read(target)) return status;
  if (!result || link >= links.up + links.down) return NVML_ERROR_INVALID_ARGUMENT;
  return store(target, link < links.down ? nullptr : &target.gpu->wiring.ends[link - links.down]);
}

// A fault of either GPU strikes the call.
template <typename Value>
Status about_pair(Call call, nvmlDevice_t first, nvmlDevice_t second, unsigned* result,
                  Value&& value) {
  Target one{};
  Target other{};
  if (const Status status = enter(call, first, one)) return status;
  other.node = one.node;
  if (const Status status = find_target(call, second, other)) return status;
  if (!result || one.is_slice() || other.is_slice()) return NVML_ERROR_INVALID_ARGUMENT;
  const Wiring::Pair& pair = one.gpu->wiring.pairs[other.index];
  if (pair.pcie_level < 0) return NVML_ERROR_NOT_SUPPORTED;
  *result = static_cast<unsigned>(value(one, other, pair));
  return NVML_SUCCESS;
}

Status give_mask(Call call, nvmlDevice_t device, Number (Wiring::*member)[kMaskWords],
                 unsigned size, unsigned long* words) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  if (!words || !size || target.is_slice()) return NVML_ERROR_INVALID_ARGUMENT;
  const Number* mask = target.gpu->wiring.*member;
  if (std::count(mask, mask + kMaskWords, 0) == kMaskWords) return NVML_ERROR_NOT_SUPPORTED;
  std::fill_n(words, size, 0);
  std::copy_n(mask, std::min<std::size_t>(size, kMaskWords), words);
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned size, unsigned long* cpus) {
  return give_mask(Call::nvmlDeviceGetCpuAffinity, device, &Wiring::cpus, size, cpus);
}

nvmlReturn_t nvmlDeviceGetCpuAffinityWithinScope(nvmlDevice_t device, unsigned size,
                                                 unsigned long* cpus, unsigned) {
  return give_mask(Call::nvmlDeviceGetCpuAffinityWithinScope, device, &Wiring::cpus, size, cpus);
}

nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t device, unsigned size, unsigned long* nodes,
                                         unsigned) {
  return give_mask(Call::nvmlDeviceGetMemoryAffinity, device, &Wiring::numa_nodes, size, nodes);
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned* node) {
  return answer_for_gpu(Call::nvmlDeviceGetNumaNodeId, device, node,
                        [](Gpu& gpu) { return gpu.wiring.own_numa_node.load(); });
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t first, nvmlDevice_t second,
                                                 unsigned* level) {
  return about_pair(Call::nvmlDeviceGetTopologyCommonAncestor, first, second, level,
                    [](auto&, auto&, auto& pair) { return pair.pcie_level.load(); });
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t first, nvmlDevice_t second, unsigned kind,
                                    unsigned* answer) {
  const auto status_of = [kind](const Target& one, const Target& other, const Wiring::Pair& pair) {
    if (pair.bars_p2p || one.gpu->mig_enabled || other.gpu->mig_enabled) return kNoPeerAccess;
    if (kind != NVML_P2P_CAPS_INDEX_NVLINK) return 0U;
    const bool is_bridged = has_link_to(one, other.index) && has_link_to(other, one.index);
    const bool is_switched =
        has_link_to(one, Wiring::kSwitch) && has_link_to(other, Wiring::kSwitch);
    return (is_bridged || is_switched) && !pair.bars_nvlink ? 0U : kNoPeerAccess;
  };
  return about_pair(Call::nvmlDeviceGetP2PStatus, first, second, answer, status_of);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* is_up) {
  return about_link(Call::nvmlDeviceGetNvLinkState, device, link, is_up,
                    [&](const Target&, const Number* end) -> Status {
                      *is_up = end != nullptr;
                      return NVML_SUCCESS;
                    });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t* pci) {
  return about_link(Call::nvmlDeviceGetNvLinkRemotePciInfo_v2, device, link, pci,
                    [&](const Target& target, const Number* end) -> Status {
                      if (!end || *end < Wiring::kSwitch) return NVML_ERROR_NOT_SUPPORTED;
                      if (*end >= 0) return describe_pci(target.node->gpus[*end], pci);
                      *pci = {};
                      pci->domain = ~0U;
                      pci->bus = pci->device = 0xFF;
                      std::strcpy(pci->busId, "FFFFFFFF:FF:FF.0");
                      return NVML_SUCCESS;
                    });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 unsigned* type) {
  return about_link(Call::nvmlDeviceGetNvLinkRemoteDeviceType, device, link, type,
                    [&](const Target&, const Number* end) -> Status {
                      if (!end || *end < Wiring::kSwitch) return NVML_ERROR_NOT_SUPPORTED;
                      *type =
                          *end >= 0 ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
                      return NVML_SUCCESS;
                    });
}

// NCCL passes over a link unless this says that it carries peer-to-peer traffic.
nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t device, unsigned link, unsigned capability,
                                           unsigned* has_it) {
  return about_link(Call::nvmlDeviceGetNvLinkCapability, device, link, has_it,
                    [&](const Target&, const Number*) -> Status {
                      if (capability >= NVML_NVLINK_CAP_COUNT) return NVML_ERROR_INVALID_ARGUMENT;
                      *has_it = capability != NVML_NVLINK_CAP_SLI_BRIDGE;
                      return NVML_SUCCESS;
                    });
}
