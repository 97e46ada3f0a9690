// The driver's recent answers to the drop-in, as bytes, for programs that accept an old one.
#pragma once

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "os/fork.hpp"
#include "reading/recent.hpp"

namespace gpuprobe::reading {

class ResponseCache {
 public:
  // The function, the device, and the numbers that went in.
  using Key = std::array<std::uintptr_t, 4>;
  static constexpr std::size_t kLargest = 64;

  // A forked child starts with none.
  static ResponseCache& instance() { return os::per_process<ResponseCache>(); }

  bool recall(const Key& key, double max_age, void* bytes, std::size_t size) {
    const std::lock_guard lock(mutex_);
    const auto found = kept_.find(key);
    if (found == kept_.end()) return false;
    const Response& response = found->second;
    if (response.size != size || response.asked_at <= recent_since ||
        os::now() - response.asked_at > max_age)
      return false;
    std::memcpy(bytes, response.bytes, size);
    return true;
  }

  // A size of 0, for a call that failed, makes it forget the response before.
  void keep(const Key& key, double asked_at, const void* bytes, std::size_t size) {
    const std::lock_guard lock(mutex_);
    if (kept_.size() >= kMostKept) kept_.clear();  // Handles can change with every nvmlInit.
    Response& response = kept_[key];
    if (asked_at < response.asked_at) return;
    response.asked_at = asked_at;
    response.size = size <= kLargest ? size : 0;
    std::memcpy(response.bytes, bytes, response.size);
  }

 private:
  static constexpr std::size_t kMostKept = 4096;

  struct Response {
    double asked_at = -os::kNever;
    std::size_t size = 0;
    char bytes[kLargest];
  };

  std::mutex mutex_;  // Nothing else happens under it.
  std::map<Key, Response> kept_;
};

}  // namespace gpuprobe::reading
