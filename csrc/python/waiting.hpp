// Waiting for the workers from a Python thread.
#pragma once

#include <algorithm>
#include <memory>

#include "os/awake_clock.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"
#include "reading/readout.hpp"

namespace gpuprobe::python {

// Runs `wait(until)` for at most `seconds`, and lets the clock notice a suspension meanwhile.
template <typename Wait>
bool wait_for(double seconds, Wait&& wait) {
  const double until = os::now() + seconds;
  const os::DueTime due(until);
  return wait(until);
}

// Runs `wait(until)` without the GIL, in short steps between which Python answers Ctrl-C.
template <typename Wait>
bool answering_signals(double seconds, Wait&& wait) {
  const double end = os::awake_now() + seconds;
  const auto step = [&] { return wait_for(std::clamp(end - os::awake_now(), 0.0, 0.02), wait); };
  while (!without_gil(step)) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (os::awake_now() >= end) return false;
  }
  return true;
}

// Beside a busy Python thread, getting the GIL back takes 5 ms, which is hundreds of times what the
// driver takes. So the caller keeps it while the answers keep coming. That is safe because the
// caller is not the one in the driver, and fair because any Python code may keep it for 5 ms.
constexpr double kLongestHold = 2.5e-3;
constexpr double kLongestHoldInVain = 1e-3;

// Runs `first(until)` with the GIL for at most `hold` seconds, and then `wait(until)` without it.
template <typename First, typename Wait>
bool holding_the_gil_first(double hold, double seconds, First&& first, Wait&& wait) {
  const double end = os::awake_now() + seconds;
  return wait_for(std::min(seconds, hold), first) || answering_signals(end - os::awake_now(), wait);
}

inline bool await_readout(reading::Readout& readout, double seconds) {
  return holding_the_gil_first(
      kLongestHold, seconds,
      [&](double due) { return readout.is_quick() && readout.wait(due, kLongestHoldInVain); },
      [&](double step) { return readout.wait(step); });
}

// A caller's share of a batch. The jobs that have not begun are taken back when it goes.
template <typename Kind>
class Posted {
 public:
  explicit Posted(std::shared_ptr<Kind> batch) : batch_(std::move(batch)) {}
  ~Posted() { batch_->withdraw(); }
  Posted(const Posted&) = delete;
  Posted& operator=(const Posted&) = delete;

  Kind& operator*() const { return *batch_; }
  Kind* operator->() const { return batch_.get(); }

 private:
  const std::shared_ptr<Kind> batch_;
};

// The writing end of a socket pair, whose other end an event loop watches.
struct WakeupSocket {
  explicit WakeupSocket(std::intptr_t descriptor)
      : socket(new std::intptr_t(descriptor), [](const std::intptr_t* owned) {
          os::close_socket(*owned);
          delete owned;
        }) {}

  // Shared with the batches, so that a late answer never writes to a descriptor that was reused.
  std::shared_ptr<const std::intptr_t> socket;
};

// A Python class for a batch, with what asyncio needs to wait for it.
template <typename Kind>
py::class_<Posted<Kind>> define_batch(py::module_& module, const char* name) {
  using Self = const Posted<Kind>&;
  return define_class<Posted<Kind>>(module, name)
      .def("wait",
           [](Self self, double seconds) {
             if constexpr (std::is_same_v<Kind, reading::Readout>) {
               return await_readout(*self, seconds);
             } else {
               return answering_signals(seconds, [&](double step) { return self->wait(step); });
             }
           })
      .def("is_done", [](Self self) { return self->wait(0); })
      .def("wake_when_done",
           [](Self self, const WakeupSocket& wakeup) {
             self->on_done([socket = wakeup.socket] { os::send_byte(*socket); });
           })
      .def("withdraw", [](Self self) { self->withdraw(); });
}

}  // namespace gpuprobe::python
