#include "reading/events.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "nvml/events.hpp"
#include "os/awake_clock.hpp"

namespace gpuprobe::reading {
namespace {

constexpr double kRetryAfter = 0.25;

double unix_now() {
  return os::Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

struct XidQueue::Registry {
  // Guards every queue and every receiver. It is held across no driver call, and nothing else is
  // locked under it.
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const Device*, std::shared_ptr<Receiver>> receivers;
  std::size_t leaving = 0;  // Receivers that are no longer listed, and have yet to let go of NVML.
};

// One GPU's thread. It ends with its last queue.
class XidQueue::Receiver {
 public:
  Receiver(Registry& registry, std::shared_ptr<Device> gpu)
      : registry_(registry), gpu_(std::move(gpu)) {}

  void run() {
    std::unique_lock lock(registry_.mutex);
    while (!queues.empty()) {
      // A queue may leave after a wait that began when it was closing, and that brought nothing.
      std::vector<const XidQueue*> leaving;
      double step = os::kNever;
      for (const auto& [queue, position] : queues) {
        if (queue->is_closing_) leaving.push_back(queue);
        step = std::min(step, queue->is_closing_ || status == nvml::kSilent ? 0 : queue->step_);
      }
      due_back_at_ = os::awake_now() + step;

      lock.unlock();
      nvmlEventData_t event{};
      const Status heard = listen(step, event);
      lock.lock();
      handle_ = set_.gpu();

      const Status before = std::exchange(status, heard == NVML_ERROR_TIMEOUT ? 0 : heard);
      if (nvml::ok(heard)) {
        credit(event);
      } else {
        for (auto each = queues.begin(); each != queues.end();) {
          const bool may_leave = each->first->is_closing_ &&
                                 std::count(leaving.begin(), leaving.end(), each->first) != 0;
          each = may_leave ? queues.erase(each) : std::next(each);
        }
      }
      if (nvml::ok(heard) || status != before || !leaving.empty()) registry_.changed.notify_all();
    }
    registry_.receivers.erase(gpu_.get());
    ++registry_.leaving;
    lock.unlock();
    set_.close();
    lock.lock();
    --registry_.leaving;
    has_ended_ = true;
    registry_.changed.notify_all();
  }

  bool is_hung() const {
    return !has_ended_ && os::awake_now() - due_back_at_ >= workers::patience(workers::Lane::kSlow);
  }
  // The last queue to leave also waits for NVML to be let go.
  bool is_done_with(const XidQueue* queue) const {
    return queues.empty() ? has_ended_ : !queues.count(queue);
  }

  std::map<XidQueue*, std::size_t, std::less<>> queues;  // With this GPU's position in each.
  Status status = nvml::kSilent;

 private:
  // While the set works, the GPU itself is asked nothing: one that hangs still has Xids to tell.
  Status listen(double seconds, nvmlEventData_t& event) {
    if (set_.is_open()) {
      const Status heard = set_.wait(seconds, event);
      if (nvml::ok(heard) || heard == NVML_ERROR_TIMEOUT) return heard;
      failure_ = heard;
    }
    if (os::now() >= retry_at_) {
      const Status opened =
          gpu_->ask([&](const nvml::Target& target) { return set_.open(target); });
      retry_at_ = os::now() + kRetryAfter;
      if (nvml::ok(opened)) return set_.wait(0, event);
      // A call that timed out must not pass for a wait in which nothing came.
      failure_ = opened == NVML_ERROR_TIMEOUT ? NVML_ERROR_UNKNOWN : opened;
    }
    std::this_thread::sleep_for(os::Seconds(std::max(seconds, 1e-3)));
    return failure_;
  }

  // To the GPU that the event names, if somebody listens to that.
  void credit(const nvmlEventData_t& event) {
    for (const auto& [gpu, receiver] : registry_.receivers) {
      // Its own first: another's handle may be left from before NVML was started again.
      const bool is_named =
          event.device == handle_ ? receiver.get() == this : receiver->handle_ == event.device;
      if (is_named && !receiver->echoes_.is_echo(set_, event)) receiver->deliver(event);
    }
  }

  void deliver(const nvmlEventData_t& event) {
    const double time = unix_now();
    for (const auto& [queue, position] : queues) {
      queue->xids_.push_back(
          {position, event.eventData, event.gpuInstanceId, event.computeInstanceId, time});
      if (queue->xids_.size() <= queue->capacity_) continue;
      queue->xids_.pop_front();
      ++queue->dropped_;
    }
  }

  Registry& registry_;
  const std::shared_ptr<Device> gpu_;
  double due_back_at_ = os::awake_now();
  bool has_ended_ = false;
  nvmlDevice_t handle_ = nullptr;
  nvml::XidEchoes echoes_;
  // Only the thread uses these.
  nvml::XidSet set_;
  Status failure_ = NVML_SUCCESS;
  double retry_at_ = 0;
};

XidQueue::XidQueue(const Devices& gpus, std::size_t capacity, double step)
    : capacity_(capacity), step_(step), registry_(os::per_process<Registry>()) {
  const std::lock_guard lock(registry_.mutex);
  for (const std::shared_ptr<Device>& gpu : gpus) {
    auto found = registry_.receivers.find(gpu.get());
    if (found == registry_.receivers.end()) {
      auto receiver = std::make_shared<Receiver>(registry_, gpu);
      os::start_thread("gpuprobe-events", [receiver] { receiver->run(); });
      found = registry_.receivers.emplace(gpu.get(), std::move(receiver)).first;
    }
    receivers_.push_back(found->second);
  }
  // Last, so that no receiver is left with our address if a thread cannot be started.
  for (std::size_t i = 0; i < receivers_.size(); ++i) receivers_[i]->queues.emplace(this, i);
}

XidQueue::~XidQueue() {
  if (is_inherited()) return;
  const std::lock_guard lock(registry_.mutex);
  for (const auto& receiver : receivers_) receiver->queues.erase(this);
}

template <typename Condition>
bool XidQueue::wait(double until, Condition&& has_happened) {
  if (is_inherited()) return true;
  std::unique_lock lock(registry_.mutex);
  return registry_.changed.wait_until(lock, os::at(until), has_happened);
}

bool XidQueue::wait_until_listening(double until) {
  const auto is_settled = [](const auto& receiver) {
    return receiver->status != nvml::kSilent || receiver->is_hung();
  };
  return wait(until, [&] { return std::all_of(receivers_.begin(), receivers_.end(), is_settled); });
}

bool XidQueue::wait_for_xid(double until) {
  return wait(until, [&] { return !xids_.empty() || is_closed(); });
}

bool XidQueue::wait_until_closed(double until) {
  return wait(until, [&] { return is_closed(); });
}

bool XidQueue::is_closed() const {
  // A receiver that has never been heard from has nothing to deliver.
  const auto is_done = [&](const auto& receiver) {
    return receiver->is_done_with(this) || receiver->status == nvml::kSilent || receiver->is_hung();
  };
  return is_closing_ && std::all_of(receivers_.begin(), receivers_.end(), is_done);
}

void XidQueue::close() {
  if (is_inherited()) return;
  const std::lock_guard lock(registry_.mutex);
  is_closing_ = true;
  registry_.changed.notify_all();
}

bool XidQueue::is_any_thread_ending() {
  Registry& registry = os::per_process<Registry>();
  const auto is_ending = [](const auto& listed) {
    const auto& queues = listed.second->queues;
    return std::all_of(queues.begin(), queues.end(),
                       [](const auto& each) { return each.first->is_closing_; });
  };
  const std::lock_guard lock(registry.mutex);
  return registry.leaving > 0 ||
         std::any_of(registry.receivers.begin(), registry.receivers.end(), is_ending);
}

std::optional<Xid> XidQueue::take() {
  if (is_inherited()) return std::nullopt;
  const std::lock_guard lock(registry_.mutex);
  if (xids_.empty()) return std::nullopt;
  const Xid oldest = xids_.front();
  xids_.pop_front();
  return oldest;
}

std::uint64_t XidQueue::dropped() const {
  if (is_inherited()) return dropped_;
  const std::lock_guard lock(registry_.mutex);
  return dropped_;
}

std::vector<Status> XidQueue::statuses() const {
  std::vector<Status> found(receivers_.size(), nvml::kSilent);
  if (is_inherited()) return found;
  const std::lock_guard lock(registry_.mutex);
  for (std::size_t i = 0; i < receivers_.size(); ++i) {
    if (!receivers_[i]->is_hung()) found[i] = receivers_[i]->status;
  }
  return found;
}

}  // namespace gpuprobe::reading
