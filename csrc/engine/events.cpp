#include "engine/events.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "nvml/events.hpp"
#include "os/suspension.hpp"

namespace gpuprobe::engine {
namespace {

constexpr double kRetryAfter = 0.25;

double unix_now() {
  return os::Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

struct Inbox::Hub {
  // Guards every inbox and every ear. It is held across no driver call, and nothing else is locked
  // under it.
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const Device*, std::shared_ptr<Ear>> ears;
};

// One GPU's thread. It ends with its last inbox.
class Inbox::Ear {
 public:
  Ear(Hub& hub, std::shared_ptr<Device> gpu) : hub_(hub), gpu_(std::move(gpu)) {}

  void run() {
    std::unique_lock lock(hub_.mutex);
    while (!inboxes.empty()) {
      // An inbox may leave after a wait that began when it was closing, and that brought nothing.
      std::vector<const Inbox*> leaving;
      double step = os::kNever;
      for (const auto& [inbox, position] : inboxes) {
        if (inbox->is_closing_) leaving.push_back(inbox);
        step = std::min(step, inbox->is_closing_ || status == nvml::kSilent ? 0 : inbox->step_);
      }
      due_back_at_ = os::awake_now() + step;

      lock.unlock();
      nvmlEventData_t event{};
      const Status heard = listen(step, event);
      lock.lock();

      const Status before = std::exchange(status, heard == NVML_ERROR_TIMEOUT ? 0 : heard);
      if (nvml::ok(heard)) {
        deliver(event);
      } else {
        for (auto each = inboxes.begin(); each != inboxes.end();) {
          const bool may_leave = each->first->is_closing_ &&
                                 std::count(leaving.begin(), leaving.end(), each->first) != 0;
          each = may_leave ? inboxes.erase(each) : std::next(each);
        }
      }
      if (nvml::ok(heard) || status != before || !leaving.empty()) hub_.changed.notify_all();
    }
    hub_.ears.erase(gpu_.get());
    lock.unlock();
    set_.close();
    lock.lock();
    has_ended_ = true;
    hub_.changed.notify_all();
  }

  bool is_hung() const {
    return !has_ended_ && os::awake_now() - due_back_at_ >= patience(Lane::kSlow);
  }
  // The last inbox to leave also waits for NVML to be let go.
  bool is_done_with(const Inbox* inbox) const {
    return inboxes.empty() ? has_ended_ : !inboxes.count(inbox);
  }

  std::map<Inbox*, std::size_t, std::less<>> inboxes;  // With this GPU's position in each.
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

  void deliver(const nvmlEventData_t& event) {
    const double time = unix_now();
    for (const auto& [inbox, position] : inboxes) {
      inbox->xids_.push_back(
          {position, event.eventData, event.gpuInstanceId, event.computeInstanceId, time});
      if (inbox->xids_.size() <= inbox->capacity_) continue;
      inbox->xids_.pop_front();
      ++inbox->dropped_;
    }
  }

  Hub& hub_;
  const std::shared_ptr<Device> gpu_;
  double due_back_at_ = os::awake_now();
  bool has_ended_ = false;
  // Only the thread uses these.
  nvml::XidSet set_;
  Status failure_ = NVML_SUCCESS;
  double retry_at_ = 0;
};

Inbox::Inbox(const Devices& gpus, std::size_t capacity, double step)
    : capacity_(capacity), step_(step), hub_(os::per_process<Hub>()) {
  const std::lock_guard lock(hub_.mutex);
  for (const std::shared_ptr<Device>& gpu : gpus) {
    auto found = hub_.ears.find(gpu.get());
    if (found == hub_.ears.end()) {
      auto ear = std::make_shared<Ear>(hub_, gpu);
      os::start_thread("gpuprobe-events", [ear] { ear->run(); });
      found = hub_.ears.emplace(gpu.get(), std::move(ear)).first;
    }
    ears_.push_back(found->second);
  }
  // Last, so that no ear is left with our address if a thread cannot be started.
  for (std::size_t i = 0; i < ears_.size(); ++i) ears_[i]->inboxes.emplace(this, i);
}

Inbox::~Inbox() {
  if (is_inherited()) return;
  const std::lock_guard lock(hub_.mutex);
  for (const auto& ear : ears_) ear->inboxes.erase(this);
}

template <typename Condition>
bool Inbox::wait(double until, Condition&& has_happened) {
  if (is_inherited()) return true;
  std::unique_lock lock(hub_.mutex);
  return hub_.changed.wait_until(lock, os::at(until), has_happened);
}

bool Inbox::wait_until_listening(double until) {
  const auto is_settled = [](const auto& ear) {
    return ear->status != nvml::kSilent || ear->is_hung();
  };
  return wait(until, [&] { return std::all_of(ears_.begin(), ears_.end(), is_settled); });
}

bool Inbox::wait_for_xid(double until) {
  return wait(until, [&] { return !xids_.empty() || is_closed(); });
}

bool Inbox::wait_until_closed(double until) {
  return wait(until, [&] { return is_closed(); });
}

bool Inbox::is_closed() const {
  // An ear that has never been heard from has nothing to deliver.
  const auto is_done = [&](const auto& ear) {
    return ear->is_done_with(this) || ear->status == nvml::kSilent || ear->is_hung();
  };
  return is_closing_ && std::all_of(ears_.begin(), ears_.end(), is_done);
}

void Inbox::close() {
  if (is_inherited()) return;
  const std::lock_guard lock(hub_.mutex);
  is_closing_ = true;
  hub_.changed.notify_all();
}

std::optional<Xid> Inbox::take() {
  if (is_inherited()) return std::nullopt;
  const std::lock_guard lock(hub_.mutex);
  if (xids_.empty()) return std::nullopt;
  const Xid oldest = xids_.front();
  xids_.pop_front();
  return oldest;
}

std::uint64_t Inbox::dropped() const {
  if (is_inherited()) return dropped_;
  const std::lock_guard lock(hub_.mutex);
  return dropped_;
}

std::vector<Status> Inbox::statuses() const {
  std::vector<Status> found(ears_.size(), nvml::kSilent);
  if (is_inherited()) return found;
  const std::lock_guard lock(hub_.mutex);
  for (std::size_t i = 0; i < ears_.size(); ++i) {
    if (!ears_[i]->is_hung()) found[i] = ears_[i]->status;
  }
  return found;
}

}  // namespace gpuprobe::engine
