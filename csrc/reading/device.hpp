// A GPU or a MIG slice, known by its UUID, so that it outlives handles and changes of index.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "nvml/inventory.hpp"
#include "nvml/target.hpp"
#include "reading/catalog.hpp"
#include "reading/cost.hpp"
#include "reading/power_history.hpp"
#include "reading/recent.hpp"
#include "workers/worker.hpp"

namespace gpuprobe::reading {

using nvml::Status;

// How a device is told from the others.
struct Identity {
  std::string uuid;  // Empty where the driver gave none. The device then goes by its place.
  std::optional<unsigned> index;
  std::optional<unsigned> slot;  // Of a MIG slice, where known.
  bool is_slice = false;
  bool is_prefix = false;  // `uuid` is only what a user wrote for a GPU that does not answer.
  bool is_shared = false;  // Another device has the same UUID, so the place counts too.
};

class Device {
 public:
  Device(Identity identity, bool is_integrated);

  // NVML's index (the parent's, for a slice) when the device was last found.
  std::optional<unsigned> index() const {
    const unsigned index = index_.load(std::memory_order_relaxed);
    return index == kUnknownIndex ? std::nullopt : std::optional(index);
  }

  // The slices of a GPU share its worker.
  workers::WorkerId worker(workers::Lane lane) const;

  // What a GPU in MIG mode leaves to its slices is as absent as a sensor that it lacks.
  nvml::Fault fault_of(Status status) const {
    const bool is_withheld = status == NVML_ERROR_NO_PERMISSION && is_split_.load();
    return is_withheld ? nvml::Fault::kAbsent : nvml::fault_of(status);
  }
  // Whether a result that lacks this reading is to say so.
  bool is_fault(Status status) const { return fault_of(status) > nvml::Fault::kAbsent; }
  bool has_worked(MetricId id) const { return has_worked_[id].load(std::memory_order_relaxed); }

  const Recent& recent(MetricId id) const { return recent_[id]; }
  const Cost& cost(MetricId id) const { return costs_[id]; }
  Cost& list_cost() { return list_cost_; }  // Of its process lists.
  PowerHistory& power_history() { return power_history_; }

  // Every reading of a plan's comes here, with how many seconds it cost and when it ended.
  void take(MetricId id, const nvml::Reading& reading, double seconds, double ended_at) {
    costs_[id].note(seconds, ended_at);
    recent_[id].keep(reading.value, reading.time, reading.is_hosts);
    if (!nvml::ok(reading.status)) return take_failure(reading.status, ended_at);
    has_worked_[id].store(true, std::memory_order_relaxed);
    if (id == kEnergy) power_history_.take_counter(reading.value, ended_at);
  }

  // The same for one that was not timed. Its time is that of one shortly before it.
  void take_untimed(MetricId id, const nvml::Reading& reading) {
    if (!nvml::ok(reading.status)) return take_untimed_failure(id, reading.status, reading.time);
    recent_[id].keep(reading.value, reading.time, reading.is_hosts);
  }

  // Runs `query(target)` with NVML initialised and a handle that is this device's. The query's own
  // calls go `through` another table of functions, if one is given.
  template <typename Query>
  Status ask(Query&& query, const nvml::Library* through = nullptr) {
    return nvml::Lease().run([&](const nvml::Lease& lease) {
      nvmlDevice_t handle = remembered(lease.generation());
      if (!handle || (traits_.is_slice && !still_names_me(lease.library(), handle))) {
        if (const Status status = locate(lease, handle); !nvml::ok(status)) return status;
      }
      const Status status = query(
          nvml::Target{through ? *through : lease.library(), handle, lease.generation(), traits_});
      return nvml::ok(status) ? status : explain(lease, handle, status);
    });
  }

 private:
  static constexpr unsigned kUnknownIndex = ~0U;
  static constexpr nvml::Generation kBeingWritten = ~nvml::Generation{0};

  // The generation is read on both sides of the handle, as in a seqlock.
  nvmlDevice_t remembered(nvml::Generation generation) const {
    if (generation_.load() != generation) return nullptr;
    nvmlDevice_t handle = handle_.load();
    return generation_.load() == generation ? handle : nullptr;
  }
  void remember(nvml::Generation generation, nvmlDevice_t handle);

  // In parts, so that the caller's reading can stay in registers.
  GPUPROBE_APART void take_untimed_failure(MetricId id, Status status, double time) {
    take(id, {nvml::kNoValue, status, false, time}, costs_[id].seconds(), os::now());
  }
  GPUPROBE_APART void take_failure(Status status, double time);
  bool is_named(const std::string& uuid) const;
  nvmlDevice_t find_in(const nvml::GpuEntry& gpu) const;
  GPUPROBE_APART bool still_names_me(const nvml::Library& nvml, nvmlDevice_t handle) const;
  Status look_at(const nvml::Lease& lease, unsigned index, nvmlDevice_t& handle);
  GPUPROBE_COLD Status locate(const nvml::Lease& lease, nvmlDevice_t& handle);
  GPUPROBE_COLD Status explain(const nvml::Lease& lease, nvmlDevice_t handle, Status failure);

  const Identity identity_;
  nvml::Traits traits_;
  std::atomic<unsigned> index_;
  std::atomic<bool> is_split_{false};
  std::atomic<nvml::Generation> generation_{0};
  std::atomic<nvmlDevice_t> handle_{nullptr};
  std::vector<Recent> recent_;  // By metric, as the costs are.
  std::vector<Cost> costs_;
  std::vector<std::atomic<bool>> has_worked_;
  Cost list_cost_;
  PowerHistory power_history_;
};

using Devices = std::vector<std::shared_ptr<Device>>;

}  // namespace gpuprobe::reading
