#include "sampling/budget.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

namespace gpuprobe::sampling {
namespace {

// Eight GPUs, with their cheap calls, then hold the driver for under 4% of the time.
constexpr double kShareOfTime = 0.0036;
// Seconds. However slow the driver has been, a call is tried again after this long.
constexpr double kLongestInterval = 5;
// After a costly call, the process makes no other for this many times as long.
constexpr double kPause = 3;

struct Shared {
  std::mutex mutex;                                           // Nothing is locked under it.
  std::map<std::uint64_t, std::atomic<std::size_t>> sharers;  // By GPU.
  double free_at = 0;
};

// Gives the time at which the call may start.
double book(double cost, double now) {
  Shared& shared = os::per_process<Shared>();
  const std::lock_guard lock(shared.mutex);
  const double start = std::max(now, shared.free_at);
  shared.free_at = start + std::min(cost * (1 + kPause), workers::patience(workers::Lane::kQuick));
  return start;
}

}  // namespace

double affordable_interval(double cost) { return std::min(cost / kShareOfTime, kLongestInterval); }

Budget::Budget(Sampler& sampler)
    : sampler_(sampler),
      accounts_(sampler.devices().size()),
      made_at_(sampler.metrics().size() * accounts_.size()) {
  Shared& shared = os::per_process<Shared>();
  const std::lock_guard lock(shared.mutex);
  for (std::size_t device = 0; device < accounts_.size(); ++device) {
    accounts_[device].sharers =
        &shared.sharers[sampler.devices()[device]->worker(workers::Lane::kQuick).gpu];
  }
}

Budget::~Budget() {
  for (Account& account : accounts_) *account.sharers -= account.calls.size();
}

void Budget::review() {
  const std::vector<reading::MetricId>& metrics = sampler_.metrics();
  for (std::size_t device = 0; device < accounts_.size(); ++device) {
    reading::Plan::Subset rationed;
    for (std::size_t i = 0; i < metrics.size(); ++i) {
      rationed[i] = sampler_.paces_[i] != Sampler::Pace::kExact &&
                    sampler_.devices()[device]->cost(metrics[i]).is_costly();
    }
    if (rationed != accounts_[device].rationed) list_calls(device, rationed);
  }

  due_at_ = os::kNever;
  for (const Account& account : accounts_) {
    for (const Call& call : account.calls) {
      const double fair =
          affordable_interval(cost_of(call) * static_cast<double>(*account.sharers));
      double interval = os::kNever;
      for (std::size_t i = call.metric; i < metrics.size(); ++i) {
        if (!call.metrics[i]) continue;
        const double own = std::max(sampler_.intervals()[i], fair);
        sampler_.cells_[sampler_.cell_at(i, call.device)].rationed_to = own;
        interval = std::min(interval, own);
      }
      if (made_at(call) + interval >= due_at_) continue;
      due_ = call;
      due_at_ = made_at(call) + interval;
    }
  }
}

// A call that has just become costly was made a moment ago.
void Budget::list_calls(std::size_t device, const reading::Plan::Subset& rationed) {
  const std::vector<reading::MetricId>& metrics = sampler_.metrics();
  Account& account = accounts_[device];
  *account.sharers -= account.calls.size();
  account.calls.clear();
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    const std::size_t cell = sampler_.cell_at(i, device);
    if (!rationed[i]) {
      sampler_.cells_[cell].rationed_to = 0;
      continue;
    }
    if (!account.rationed[i]) made_at_[cell] = os::now();
    auto call = std::find_if(account.calls.begin(), account.calls.end(), [&](const Call& other) {
      return reading::metric(metrics[other.metric]).shares_cost_with(reading::metric(metrics[i]));
    });
    if (call == account.calls.end()) call = account.calls.insert(call, {device, i, {}});
    call->metrics.set(i);
  }
  account.rationed = rationed;
  *account.sharers += account.calls.size();
}

double Budget::cost_of(const Call& call) const {
  return sampler_.devices()[call.device]->cost(sampler_.metrics()[call.metric]).seconds();
}

std::optional<Budget::Call> Budget::take(double now) {
  if (!turn_ && due_ && now >= due_at_) {
    turn_ = due_;
    turn_at_ = book(cost_of(*due_), now);
  }
  if (!turn_ || now < turn_at_) return std::nullopt;
  made_at(*turn_) = now;
  const std::optional<Call> call = std::exchange(turn_, std::nullopt);
  review();
  return call;
}

}  // namespace gpuprobe::sampling
