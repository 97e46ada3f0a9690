// The last value of something, with its time, for callers that accept one of a certain age.
#pragma once

#include <atomic>
#include <optional>

#include "nvml/sources/source.hpp"
#include "os/clock.hpp"
#include "os/host.hpp"

namespace gpuprobe::reading {

// Whatever was asked of the driver before this time is void.
inline std::atomic<double> recent_since{-os::kNever};
inline void drop_recent_values() { recent_since = os::now(); }
inline const bool drops_after_fork = (os::call_in_forked_children(drop_recent_values), true);

// Takes no lock. A reader that meets a writer finds nothing, and asks the driver.
class Recent {
 public:
  // If it was asked for at `oldest` or later.
  std::optional<nvml::Reading> find(double oldest) const {
    const double asked_at = asked_at_.load(std::memory_order_acquire);
    const double value = value_.load(std::memory_order_acquire);
    const bool is_hosts = is_hosts_.load(std::memory_order_acquire);
    const bool is_whole =
        asked_at != kBeingWritten && asked_at == asked_at_.load(std::memory_order_relaxed);
    const bool is_usable = is_whole && value == value && asked_at >= oldest &&
                           asked_at > recent_since.load(std::memory_order_relaxed);
    if (!is_usable) return std::nullopt;
    return nvml::Reading{value, NVML_SUCCESS, is_hosts, asked_at};
  }

  double asked_at() const { return asked_at_.load(std::memory_order_relaxed); }

  // NaN, for a read that failed, makes it forget the value before.
  void keep(double value, double asked_at, bool is_hosts = false) {
    double before = asked_at_.load();
    if (before == asked_at && value == value_.load(std::memory_order_relaxed)) return;
    // kBeingWritten is later than any time, so this also yields to another writer.
    if (before > asked_at || !asked_at_.compare_exchange_strong(before, kBeingWritten)) return;
    value_.store(value, std::memory_order_release);
    is_hosts_.store(is_hosts, std::memory_order_release);
    asked_at_.store(asked_at, std::memory_order_release);
  }

 private:
  static constexpr double kBeingWritten = os::kNever;

  std::atomic<double> asked_at_{-os::kNever};
  std::atomic<double> value_{0};
  std::atomic<bool> is_hosts_{false};
};

}  // namespace gpuprobe::reading
