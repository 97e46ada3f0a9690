#include "nvml/session.hpp"

#include "nvml/host.hpp"

namespace gpuprobe::nvml {
namespace session {
namespace {

std::atomic<unsigned> forks{0};

// The reference and the users belong to the parent.
void abandon_after_fork() {
  state.store((state.load() & ~(kUsers | kOpen | kClosing)) + kNextGeneration);
  ++forks;
}

[[maybe_unused]] const bool watching_forks =
    (host::call_in_forked_children(abandon_after_fork), true);

std::uint64_t closed(std::uint64_t word) { return (word & ~(kOpen | kClosing)) + kNextGeneration; }

}  // namespace

unsigned fork_depth() { return forks.load(std::memory_order_relaxed); }

void shutdown() {
  std::uint64_t word = state.load();
  while ((word & kOpen) &&
         !state.compare_exchange_weak(word, (word | kClosing) + kNextGeneration)) {
  }
  close_if_idle();
}

void close_if_idle() {
  std::uint64_t word = state.load();
  while ((word & kClosing) && !(word & kUsers)) {
    const Library* held = library.load();
    if (state.compare_exchange_weak(word, closed(word))) {
      // NVML counts references, so a query that has already taken a new one is not disturbed.
      held->nvmlShutdown();
      return;
    }
  }
}

}  // namespace session

void Lease::open() {
  const Library* library = find_library().library;
  if (!library) {
    status_ = NVML_ERROR_LIBRARY_NOT_FOUND;
    return;
  }
  session::library.store(library);
  status_ = library->nvmlInit_v2();
  if (!ok(status_)) return;

  seen_ = session::state.fetch_or(session::kOpen);
  if (seen_ & session::kOpen) library->nvmlShutdown();  // Another thread was first.
}

Status Lease::renew() {
  // Several threads may notice at once; the generation lets only the first of them act.
  std::uint64_t word = session::state.load();
  while ((word & session::kOpen) && session::generation_of(word) == generation() &&
         !session::state.compare_exchange_weak(word, session::closed(word))) {
  }
  open();
  return status_;
}

}  // namespace gpuprobe::nvml
