// The driver's recent answers to the drop-in, as bytes, for programs that accept an old one.
#pragma once

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "engine/recent.hpp"
#include "os/fork.hpp"

namespace gpuprobe::engine {

class Answers {
 public:
  // The function, the device, and the numbers that went in.
  using Question = std::array<std::uintptr_t, 4>;
  static constexpr std::size_t kLargest = 64;

  // A forked child starts with none.
  static Answers& instance() { return os::per_process<Answers>(); }

  bool recall(const Question& question, double max_age, void* bytes, std::size_t size) {
    const std::lock_guard lock(mutex_);
    const auto found = kept_.find(question);
    if (found == kept_.end()) return false;
    const Answer& answer = found->second;
    if (answer.size != size || answer.asked_at <= recent_since ||
        os::now() - answer.asked_at > max_age)
      return false;
    std::memcpy(bytes, answer.bytes, size);
    return true;
  }

  // A size of 0, for a call that failed, makes it forget the answer before.
  void keep(const Question& question, double asked_at, const void* bytes, std::size_t size) {
    const std::lock_guard lock(mutex_);
    if (kept_.size() >= kMostKept) kept_.clear();  // Handles can change with every nvmlInit.
    Answer& answer = kept_[question];
    if (asked_at < answer.asked_at) return;
    answer.asked_at = asked_at;
    answer.size = size <= kLargest ? size : 0;
    std::memcpy(answer.bytes, bytes, answer.size);
  }

 private:
  static constexpr std::size_t kMostKept = 4096;

  struct Answer {
    double asked_at = -os::kNever;
    std::size_t size = 0;
    char bytes[kLargest];
  };

  std::mutex mutex_;  // Nothing else happens under it.
  std::map<Question, Answer> kept_;
};

}  // namespace gpuprobe::engine
