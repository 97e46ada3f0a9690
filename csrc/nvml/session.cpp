#include "nvml/session.hpp"

#include "os/host.hpp"

namespace gpuprobe::nvml {
namespace session {
namespace {

std::uint64_t closed(std::uint64_t word) { return (word & ~(kOpen | kClosing)) + kNextGeneration; }

// The reference and the users belong to the parent.
void abandon_after_fork() {
  state.store(closed(state.load()));
  Seat::forget_all_after_fork();
}

[[maybe_unused]] const bool watching_forks =
    (os::call_in_forked_children(abandon_after_fork), true);

}  // namespace

void shutdown() {
  std::uint64_t word = state.load();
  while ((word & kOpen) &&
         !state.compare_exchange_weak(word, (word | kClosing) + kNextGeneration)) {
  }
  if (!(word & kOpen)) return;
  Seat::synchronize();  // A query that ended without seeing the flag must not look busy.
  close_if_idle();
}

void close_if_idle() {
  // A write, so that of two queries which end together at least one sees the other's seat empty.
  std::uint64_t word = state.fetch_add(0);
  while ((word & kClosing) && Seat::all_empty()) {
    Seat::synchronize();  // A query that began without seeing the flag must not look idle.
    if (!Seat::all_empty()) return;
    const Library* held = library.load();
    if (state.compare_exchange_strong(word, closed(word))) {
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
