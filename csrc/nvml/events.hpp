// One GPU's Xids, as the driver queues them.
#pragma once

#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "nvml/target.hpp"

namespace gpuprobe::nvml {

// For one thread. NVML stays initialised while it is open, since a set does not outlive NVML.
class XidSet {
 public:
  XidSet() = default;
  ~XidSet() { close(); }
  XidSet(const XidSet&) = delete;
  XidSet& operator=(const XidSet&) = delete;

  // If this fails, the set that was open before stays open.
  Status open(const Target& target);
  void close();
  bool is_open() const { return set_ != nullptr; }

  nvmlDevice_t gpu() const { return gpu_; }

  // NVML_ERROR_TIMEOUT if none has come. `event.device` is gpu() unless the Xid is another GPU's.
  Status wait(double seconds, nvmlEventData_t& event);

 private:
  bool is_own(nvmlDevice_t device) const;

  std::optional<Lease> lease_;
  const Library* nvml_ = nullptr;
  nvmlDevice_t gpu_ = nullptr;
  nvmlEventSet_t set_ = nullptr;
};

// One GPU's recent Xids. The same one can come as two types of event, and to several sets.
class XidEchoes {
 public:
  bool is_echo(const XidSet& heard_by, const nvmlEventData_t& event);

 private:
  using Path = std::pair<const XidSet*, unsigned long long>;  // With the type of event.
  struct Report {
    unsigned long long xid;
    double time;
    std::vector<Path> paths;
  };
  std::deque<Report> reports_;
};

}  // namespace gpuprobe::nvml
