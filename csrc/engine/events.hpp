// Xids, delivered to any number of inboxes.
//
// Each GPU that somebody listens to has one thread of its own, since the driver's wait would hold a
// worker's lane for ever. All inboxes share it, so a GPU that hangs holds one thread.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/device.hpp"

namespace gpuprobe::engine {

struct Xid {
  std::size_t device;  // Its position among the inbox's.
  unsigned long long code;
  unsigned gpu_instance;  // All ones unless it is of one MIG slice.
  unsigned compute_instance;
  double unix_time;
};

// In a forked child it is empty and closed.
class Inbox {
 public:
  // It keeps the newest `capacity` Xids of these whole GPUs. Closing takes up to `step` seconds:
  // nothing can cut the driver's wait short.
  Inbox(const Devices& gpus, std::size_t capacity, double step);
  ~Inbox();
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;

  // Each says whether it has happened by the time `until`. None waits for a GPU that is hung.
  bool wait_until_listening(double until);
  bool wait_for_xid(double until);  // Or for the inbox to close.
  bool wait_until_closed(double until);

  // What the driver has queued by now is still delivered.
  void close();
  std::optional<Xid> take();

  std::uint64_t dropped() const;
  // By GPU: why it is not being heard now, if it is not.
  std::vector<Status> statuses() const;
  bool is_inherited() const { return origin_.is_inherited(); }

 private:
  class Ear;
  struct Hub;

  template <typename Condition>
  bool wait(double until, Condition&& has_happened);
  bool is_closed() const;

  const std::size_t capacity_;
  const double step_;
  const os::Origin origin_;
  Hub& hub_;
  // These change only under the hub's lock.
  std::vector<std::shared_ptr<Ear>> ears_;
  std::deque<Xid> xids_;
  std::uint64_t dropped_ = 0;
  bool is_closing_ = false;
};

}  // namespace gpuprobe::engine
