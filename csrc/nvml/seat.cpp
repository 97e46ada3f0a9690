#include "nvml/seat.hpp"

#include <utility>

namespace gpuprobe::nvml {
namespace {

std::atomic<Seat*> first{nullptr};

}  // namespace

Seat& Seat::claim() {
  for (Seat* seat = first.load(); seat; seat = seat->next_) {
    if (!seat->claimed_.load() && !seat->claimed_.exchange(true)) return *seat;
  }
  auto* seat = new Seat;
  seat->next_ = first.load();
  while (!first.compare_exchange_weak(seat->next_, seat)) {
  }
  return *seat;
}

Seat& Seat::claim_for_this_thread() {
  // Apart from the pointer, since a thread-local with a destructor is slower to reach.
  static thread_local const struct Vacator {
    ~Vacator() {
      if (this_threads) std::exchange(this_threads, nullptr)->vacate();
    }
  } vacator;
  this_threads = &claim();
  return *this_threads;
}

void Seat::synchronize() {
  if (others_can_fence) os::fence_all_threads();
}

bool Seat::all_empty() {
  for (Seat* seat = first.load(); seat; seat = seat->next_) {
    if (seat->depth_.load() != 0) return false;
  }
  return true;
}

void Seat::forget_all_after_fork() {
  this_threads = nullptr;
  for (Seat* seat = first.load(); seat; seat = seat->next_) {
    seat->depth_.store(0);
    seat->vacate();
  }
}

}  // namespace gpuprobe::nvml
