// A GPU or a MIG slice, known by its UUID, so that it outlives handles and changes of index.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <utility>

#include "nvml/session.hpp"

namespace gpuprobe::nvml {

class Device {
 public:
  // A sick GPU may have only an index (`uuid` is empty) or only the start of a UUID.
  Device(std::string uuid, std::optional<unsigned> index, bool integrated)
      : uuid_(std::move(uuid)),
        is_slice_(uuid_.rfind("MIG-", 0) == 0),
        integrated_(integrated),
        index_(index.value_or(kUnknownIndex)) {}

  // Shares the host's memory.
  bool integrated() const { return integrated_; }

  // NVML's index (the parent's, for a slice) when the device was last found.
  std::optional<unsigned> index() const {
    const unsigned index = index_.load(std::memory_order_relaxed);
    return index == kUnknownIndex ? std::nullopt : std::optional(index);
  }

  // Runs `query(library, handle)` with NVML initialised and a handle that is this device's.
  template <typename Query>
  Status ask(Query&& query) {
    return Lease().run([&](const Lease& lease) {
      nvmlDevice_t handle = remembered(lease.generation());
      if (!handle || (is_slice_ && !still_names_me(lease.library(), handle))) {
        if (const Status status = locate(lease, handle); !ok(status)) return status;
      }
      const Status status = query(lease.library(), handle);
      return status == NVML_ERROR_INVALID_ARGUMENT ? explain_rejection(lease, handle) : status;
    });
  }

 private:
  static constexpr unsigned kUnknownIndex = ~0U;
  static constexpr Generation kBeingWritten = ~Generation{0};

  // The generation is read on both sides of the handle, as in a seqlock.
  nvmlDevice_t remembered(Generation generation) const {
    if (generation_.load() != generation) return nullptr;
    nvmlDevice_t handle = handle_.load();
    return generation_.load() == generation ? handle : nullptr;
  }
  void remember(Generation generation, nvmlDevice_t handle);

  bool is_named(const std::string& uuid) const;
  bool still_names_me(const Library& nvml, nvmlDevice_t handle) const;
  Status locate(const Lease& lease, nvmlDevice_t& handle);
  Status explain_rejection(const Lease& lease, nvmlDevice_t rejected);

  const std::string uuid_;
  const bool is_slice_;
  const bool integrated_;
  std::atomic<unsigned> index_;
  std::atomic<Generation> generation_{0};
  std::atomic<nvmlDevice_t> handle_{nullptr};
};

}  // namespace gpuprobe::nvml
