// Event sets. Each reads the machine's log of Xids from the moment at which a GPU was registered.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <thread>

#include "sim/exports.hpp"

namespace {

struct EventSet {
  std::atomic<bool> is_taken{false};
  const Node* node = nullptr;
  const void* session = nullptr;  // Any handle, which lapses as the set does.
  Number next{0};                 // In the log.
  Number heard_from[kMostGpus];   // Negative for a GPU whose Xids were not asked for.
  Number types[kMostGpus];
};
EventSet event_sets[1024];

EventSet* find_set(nvmlEventSet_t handle) {
  for (EventSet& set : event_sets) {
    if (reinterpret_cast<nvmlEventSet_t>(&set) == handle && set.is_taken) return &set;
  }
  return nullptr;
}

Status enter_set(Call call, nvmlEventSet_t handle, Node*& node, EventSet*& set) {
  if (const Status status = enter(call, node)) return status;
  set = find_set(handle);
  return set ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

// NVML_ERROR_TIMEOUT while there is nothing to tell.
Status poll(const Node& node, EventSet& set, nvmlEventData_t& event) {
  if (set.node != &node || node.ended || set.session != handle_of(0))
    return NVML_ERROR_INVALID_ARGUMENT;
  for (std::int64_t at = set.next; at < node.xid_count; at = set.next) {
    if (!set.next.compare_exchange_strong(at, at + 1)) continue;
    const Xid& xid = node.xids[static_cast<std::size_t>(at) % kMostXids];
    const std::int64_t since = set.heard_from[xid.gpu];
    const bool is_asked_for = since >= 0 && at >= since && (set.types[xid.gpu] & xid.event_type);
    if (!is_asked_for && node.quirk != kStrayEvents) continue;
    event = {static_cast<nvmlDevice_t>(handle_of(xid.gpu)), xid.event_type, xid.code,
             xid.gpu_instance, xid.compute_instance};
    return NVML_SUCCESS;
  }
  for (std::int64_t i = 0; i < node.gpu_count; ++i) {
    if (set.heard_from[i] >= 0 && node.gpus[i].lost) return NVML_ERROR_GPU_IS_LOST;
  }
  return NVML_ERROR_TIMEOUT;
}

Status await_event(Call call, nvmlEventSet_t handle, nvmlEventData_t& event, unsigned timeout_ms) {
  Node* node = nullptr;
  EventSet* set = nullptr;
  if (const Status status = enter_set(call, handle, node, set)) return status;
  const std::int64_t end = now_ns() + std::int64_t{timeout_ms} * 1'000'000;
  for (;;) {
    const Status status = poll(*node, *set, event);
    const std::int64_t left = end - now_ns();
    if (status != NVML_ERROR_TIMEOUT || left <= 0) return status;
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::min<std::int64_t>(left, 20'000'000)));
  }
}

}  // namespace

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* handle) {
  Node* node = nullptr;
  if (const Status status = enter(Call::nvmlEventSetCreate, node)) return status;
  if (!handle) return NVML_ERROR_INVALID_ARGUMENT;
  for (EventSet& set : event_sets) {
    if (set.is_taken.exchange(true)) continue;
    set.node = node;
    set.session = handle_of(0);
    set.next = node->xid_count.load();
    for (Number& since : set.heard_from) since = -1;
    *handle = reinterpret_cast<nvmlEventSet_t>(&set);
    return NVML_SUCCESS;
  }
  return NVML_ERROR_UNKNOWN;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t handle) {
  Node* node = nullptr;
  EventSet* set = nullptr;
  if (const Status status = enter_set(Call::nvmlEventSetFree, handle, node, set)) return status;
  set->is_taken = false;
  return NVML_SUCCESS;
}

// One type that the GPU does not support fails the whole call.
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t handle) {
  constexpr Call call = Call::nvmlDeviceRegisterEvents;
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  EventSet* set = find_set(handle);
  if (!set) return NVML_ERROR_INVALID_ARGUMENT;
  double supported = 0;
  const auto getter = static_cast<std::size_t>(Call::nvmlDeviceGetSupportedEventTypes);
  if (const Status status = sense(*target.part, target.node->getters[getter][0], supported))
    return status;
  if (types & ~rounded<unsigned long long>(supported)) return NVML_ERROR_NOT_SUPPORTED;
  Number& since = set->heard_from[target.index];
  if (since < 0) set->types[target.index] = 0;
  set->types[target.index] |= static_cast<std::int64_t>(types);
  if (since < 0) since = target.node->xid_count.load();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout_ms) {
  if (!event) return NVML_ERROR_INVALID_ARGUMENT;
  return await_event(Call::nvmlEventSetWait_v2, set, *event, timeout_ms);
}

// Its callers have no room for the two MIG ids.
nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout_ms) {
  if (!event) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlEventData_t whole{};
  const Status status = await_event(Call::nvmlEventSetWait, set, whole, timeout_ms);
  if (status == NVML_SUCCESS) std::memcpy(event, &whole, offsetof(nvmlEventData_t, gpuInstanceId));
  return status;
}
