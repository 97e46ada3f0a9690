// A driver call with no deadline.
//
// It is quickest on the caller's own thread, without the GIL. But beside a busy Python thread,
// getting the GIL back takes 5 ms. For as long as that lasts, a worker makes the call and the
// caller keeps the GIL, as for a call with a timeout. Either way the caller stays until the end.
#pragma once

#include <functional>

#include "os/clock.hpp"
#include "os/compiler.hpp"
#include "python/gil.hpp"

namespace gpuprobe::python {

// How many more calls are to time the GIL's return. The GIL guards it.
inline int calls_to_watch = 0;
constexpr int kCallsWatched = 200;  // Most quick calls are back before a busy thread has woken.

GPUPROBE_APART void call_watching_the_gil(const std::function<void()>& work);

inline bool has_other_threads() {
#ifdef Py_GIL_DISABLED
  return false;  // None of them is in its way.
#else
  const PyThreadState* thread = PyThreadState_Get();
  return thread->next || thread->prev;
#endif
}

// `is_quick()` says whether the call can be expected within a millisecond.
template <typename Work, typename IsQuick>
auto plain_call(Work&& work, IsQuick&& is_quick) {
  if (!has_other_threads()) return without_gil(work);
  decltype(work()) result{};
  if (calls_to_watch > 0 && is_quick()) {
    call_watching_the_gil([&] { result = work(); });
    return result;
  }
  // The exact clock would add a twentieth to a reading of the power.
  const double done_at = without_gil([&] { return result = work(), os::coarse_now(); });
  if (os::coarse_now() != done_at) calls_to_watch = kCallsWatched;
  return result;
}

template <typename Work>
auto plain_call(Work&& work) {
  return plain_call(work, [] { return true; });
}

}  // namespace gpuprobe::python
