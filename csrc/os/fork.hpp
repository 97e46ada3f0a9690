// A forked child has its parent's memory but not its threads, so a lock in that memory may be held
// for ever. These let an object notice, and start afresh.
#pragma once

#include <atomic>
#include <memory>

#include "os/host.hpp"

namespace gpuprobe::os {

// Counts the forks that led to this process.
inline std::atomic<unsigned> fork_depth{0};
inline const bool is_counting_forks = (call_in_forked_children([] { ++fork_depth; }), true);

// A member that remembers which process made its owner.
class Origin {
 public:
  bool is_inherited() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

 private:
  unsigned depth_ = fork_depth.load(std::memory_order_relaxed);
};

// This process's one `State`. It is never destroyed, since threads may use it during the exit.
template <typename State>
State& per_process() {
  struct Slot {
    Origin origin;
    State state;
  };
  static std::atomic<Slot*> current{nullptr};
  Slot* slot = current.load();
  if (slot && !slot->origin.is_inherited()) return slot->state;
  auto fresh = std::make_unique<Slot>();
  return current.compare_exchange_strong(slot, fresh.get()) ? fresh.release()->state : slot->state;
}

}  // namespace gpuprobe::os
