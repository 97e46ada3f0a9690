// Holds the driver-wide lock for a scope, if the simulation has it on.
#pragma once

#include <cerrno>
#include <ctime>
#include <thread>

#include "sim/state.hpp"

namespace gpuprobe::sim {

class Locked {
 public:
  explicit Locked(Node& node) {
    DriverLock& lock = node.lock;
    // In steps, so that a waiter notices the lock being turned off, or the end.
    while (!held_ && lock.is_on && !node.ended) {
      prepare(lock);
      int outcome = pthread_mutex_trylock(&lock.mutex);
      if (outcome == EBUSY) {
        const timespec until = soon();
        outcome = pthread_mutex_timedlock(&lock.mutex, &until);
      }
      if (outcome == EOWNERDEAD) outcome = pthread_mutex_consistent(&lock.mutex);
      if (outcome == 0) held_ = &lock.mutex;
    }
  }
  ~Locked() {
    if (held_) pthread_mutex_unlock(held_);
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  enum Readiness : std::int64_t { kBlank, kBeingMade, kReady };

  // Robust, so that a process which is killed inside the driver does not take the lock with it.
  static void prepare(DriverLock& lock) {
    std::int64_t expected = kBlank;
    if (lock.readiness == kBlank && lock.readiness.compare_exchange_strong(expected, kBeingMade)) {
      pthread_mutexattr_t attributes;
      pthread_mutexattr_init(&attributes);
      pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
      pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
      pthread_mutex_init(&lock.mutex, &attributes);
      lock.readiness = kReady;
    }
    while (lock.readiness != kReady) std::this_thread::yield();
  }

  static timespec soon() {
    timespec time{};
    clock_gettime(CLOCK_REALTIME, &time);
    const long nanoseconds = time.tv_nsec + 20'000'000;
    return {time.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  }

  pthread_mutex_t* held_ = nullptr;
};

}  // namespace gpuprobe::sim
