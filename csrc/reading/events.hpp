// Xids, delivered to any number of queues.
//
// Each GPU that somebody listens to has one thread of its own, since the driver's wait would hold a
// worker's lane for ever. All queues share it, so a GPU that hangs holds one thread.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "reading/device.hpp"

namespace gpuprobe::reading {

struct Xid {
  std::size_t device;  // Its position among the queue's.
  unsigned long long code;
  unsigned gpu_instance;  // All ones unless it is of one MIG slice.
  unsigned compute_instance;
  double unix_time;
};

// In a forked child it is empty and closed.
class XidQueue {
 public:
  // It keeps the newest `capacity` Xids of these whole GPUs. Closing takes up to `step` seconds:
  // nothing can cut the driver's wait short.
  XidQueue(const Devices& gpus, std::size_t capacity, double step);
  ~XidQueue();
  XidQueue(const XidQueue&) = delete;
  XidQueue& operator=(const XidQueue&) = delete;

  // Each says whether it has happened by the time `until`. None waits for a GPU that is hung.
  bool wait_until_listening(double until);
  bool wait_for_xid(double until);  // Or for the queue to close.
  bool wait_until_closed(double until);

  // What the driver has queued by now is still delivered.
  void close();
  std::optional<Xid> take();
  // Whether a thread to which nobody listens any more may still call the driver.
  static bool is_any_thread_ending();

  std::uint64_t dropped() const;
  // By GPU: why it is not being heard now, if it is not.
  std::vector<Status> statuses() const;
  bool is_inherited() const { return origin_.is_inherited(); }

 private:
  class Receiver;
  struct Registry;

  template <typename Condition>
  bool wait(double until, Condition&& has_happened);
  bool is_closed() const;

  const std::size_t capacity_;
  const double step_;
  const os::Origin origin_;
  Registry& registry_;
  // These change only under the registry's lock.
  std::vector<std::shared_ptr<Receiver>> receivers_;
  std::deque<Xid> xids_;
  std::uint64_t dropped_ = 0;
  bool is_closing_ = false;
};

}  // namespace gpuprobe::reading
