#include "sampling/tick_scheduler.hpp"

#include <algorithm>
#include <cmath>
#include <thread>
#include <unordered_map>
#include <utility>

#include "sampling/power_poll.hpp"

namespace gpuprobe::sampling {
namespace {

// A row waits at least this long for a device, so that a busy host does not leave it behind.
constexpr double kShortestWait = 0.02;

}  // namespace

// One lane's job for each device. They are posted again and again.
class TickScheduler::Round final : public workers::Batch {
 public:
  Round(std::shared_ptr<Sampler> sampler, workers::Lane lane)
      : workers::Batch(sampler->devices_.size()),
        sampler_(std::move(sampler)),
        lane_(lane),
        tracks_(sampler_->devices_.size()) {
    for (std::size_t i = 0; i < sampler_->metrics_.size(); ++i) {
      mine_[i] = reading::metric(sampler_->metrics_[i]).waits() == (lane == workers::Lane::kSlow);
    }
    for (Track& track : tracks_) track.readings.resize(sampler_->metrics_.size());
  }

  const reading::Plan::Subset& metrics() const { return mine_; }

  // Asks each device that has answered its last question. What falls due meanwhile is kept for it.
  // Only a device that was prompt before is waited for, unless `is_thorough`. Gives how many
  // devices have something due. With `asks_all` the others get a job too, which polls the power.
  template <typename Due>
  std::size_t ask(Due&& due_of, double promptness, bool is_thorough, bool asks_all = false) {
    orders_.clear();
    std::size_t wanted = 0;
    const double now = os::now();
    const double awake_now = os::awake_now();
    for (std::size_t device = 0; device < tracks_.size(); ++device) {
      Track& track = tracks_[device];
      const reading::Plan::Subset due = due_of(device) & mine_;
      wanted += due.any();
      track.due |= due;
      if ((track.due.none() && !asks_all) || is_outstanding(device)) continue;
      const workers::WorkerId worker = sampler_->devices_[device]->worker(lane_);
      // Somebody else's call may be stuck in this worker already.
      const workers::WorkerStatus status =
          is_thorough ? workers::status_of(worker) : workers::WorkerStatus{};
      track.plan = &plans_.try_emplace(track.due, sampler_->metrics_, track.due).first->second;
      track.due.reset();
      sampler_->states_[device].waiting(lane_) = status.is_hung ? now - status.silent_for : now;
      track.posted_at_awake = awake_now;
      orders_.push_back({device, worker, is_thorough ? !status.is_hung : track.took < promptness});
    }
    post(orders_);
    return wanted;
  }

  // Waits for the jobs that nobody awaits, too, unless they hang.
  void drain() {
    for (std::size_t device = 0; device < tracks_.size(); ++device) {
      while (is_outstanding(device) && os::now() - sampler_->state(device).waiting(lane_) <
                                           workers::patience(workers::Lane::kQuick)) {
        std::this_thread::sleep_for(os::Seconds(200e-6));
      }
    }
  }

 private:
  // The tick scheduler touches only `due` while the job is outstanding, and the worker never does.
  struct Track {
    reading::Plan::Subset due;
    const reading::Plan* plan = nullptr;
    nvml::GpmSamples gpm;
    std::vector<nvml::Reading> readings;
    double posted_at_awake = 0;
    double took = 0;
  };

  void run(std::size_t device) override {
    const nvml::ThreadState::RoleScope unattended(nvml::ThreadState::Role::kUnattended);
    Track& track = tracks_[device];
    reading::Device& gpu = *sampler_->devices_[device];
    const double posted_at = sampler_->state(device).waiting(lane_);
    const double asked_at = os::now();
    if (lane_ == workers::Lane::kQuick && sampler_->polls_power_) poll_power(gpu);
    track.plan->read(gpu, lane_, track.gpm, track.readings.data());
    const double ended_at = os::now();
    track.took = ended_at - asked_at;
    const bool was_hung = workers::status_of(gpu.worker(lane_)).hung_until >= track.posted_at_awake;
    sampler_->publish(
        {device, lane_, *track.plan, track.readings.data(), posted_at, ended_at, was_hung});
  }

  const std::shared_ptr<Sampler> sampler_;
  const workers::Lane lane_;
  reading::Plan::Subset mine_;
  std::vector<Track> tracks_;
  std::unordered_map<reading::Plan::Subset, reading::Plan> plans_;
  std::vector<Order> orders_;
};

TickScheduler::TickScheduler(const std::shared_ptr<Sampler>& sampler)
    : sampler_(*sampler),
      budget_(sampler_),
      quick_(std::make_shared<Round>(sampler, workers::Lane::kQuick)),
      slow_(std::make_shared<Round>(sampler, workers::Lane::kSlow)),
      periods_begun_(sampler->metrics_.size(), -1),
      row_(sampler->ring_.width()) {
  for (std::size_t i = 0; i < sampler->paces_.size(); ++i)
    background_[i] = sampler->paces_[i] == Sampler::Pace::kBackground;
}

// Ticks are counted from the start, so lateness never adds up. A tick whose time has passed is
// skipped, and not made up for with a burst.
void TickScheduler::run() {
  const double step = sampler_.tick_;
  const double origin = begin();
  for (double tick = 0; rest(origin + (tick + 1) * step);) {
    const double next = std::max(tick + 1, std::floor((os::now() - origin) / step));
    sampler_.missed_ticks_ += static_cast<std::uint64_t>(next - tick - 1);
    tick = next;
    const reading::Plan::Subset due = due_at(tick);
    take_sample([&](std::size_t device) { return due & ~budget_.rationed(device); }, false,
                origin + (tick + 1) * step);
  }

  due_time_.set(os::now());
  if (sampler_.samples_before_stopping_) {
    take_sample([&](std::size_t device) { return ~(background_ & budget_.rationed(device)); }, true,
                0);
  }
  due_time_.set(os::kNever);
  for (Round* round : {quick_.get(), slow_.get()}) {
    round->drain();
    round->withdraw();
  }
  workers::dismiss_idle_threads();
}

// Takes the first sample, and gives its time. The costly calls come before that, so that they make
// no gap between it and the second.
double TickScheduler::begin() {
  budget_.review();
  const auto costly = [&](std::size_t device) { return budget_.rationed(device); };
  const double longest = workers::patience(workers::Lane::kQuick);
  const std::size_t asked =
      quick_->ask([&](std::size_t device) { return costly(device) & ~background_; }, longest, true);
  settle(*quick_, os::kNever, longest, asked == sampler_.devices_.size());

  const double origin = os::now();
  const reading::Plan::Subset due = due_at(0);
  take_sample([&](std::size_t device) { return due & ~(costly(device) & quick_->metrics()); }, true,
              0);
  sampler_.note_running();
  return origin;
}

// Until the next tick, it makes the budget's calls: at least one that is due, even if it is late.
bool TickScheduler::rest(double until) {
  budget_.review();
  do {
    const double next = std::min(until, budget_.next_at());
    due_time_.set(next);
    if (!sampler_.rest(next)) return false;
    if (const std::optional<Budget::Call> call = budget_.take(os::now())) make(*call);
    if (sampler_.polls_between_ticks_ && os::now() + kPowerInterval / 4 < until) {
      quick_->ask([](std::size_t) { return reading::Plan::Subset(); }, kShortestWait, false, true);
      settle(*quick_, until, kShortestWait, false);
    }
  } while (os::now() < until);
  return true;
}

// It waits a moment for a quick call, so that the device does not sit out the next tick.
void TickScheduler::make(const Budget::Call& call) {
  Round& round = quick_->metrics()[call.metric] ? *quick_ : *slow_;
  round.ask(
      [&](std::size_t device) {
        return device == call.device ? call.metrics : reading::Plan::Subset();
      },
      kShortestWait, false);
  settle(round, &round == quick_.get() ? os::kNever : 0, kShortestWait, false);
}

reading::Plan::Subset TickScheduler::due_at(double tick) {
  reading::Plan::Subset due;
  for (std::size_t i = 0; i < periods_begun_.size(); ++i) {
    const double period = std::floor((tick + 0.5) * sampler_.tick_ / sampler_.intervals_[i]);
    due[i] = period > std::exchange(periods_begun_[i], period);
  }
  return due;
}

// Leaves the rest of the round behind at `until`, or once no device has answered for `quiet`
// seconds. While it asked all and none answers there is nobody to go on for, so it stays.
void TickScheduler::settle(Round& round, double until, double quiet, bool is_of_all) {
  const double suspended_before = os::time_suspended();
  for (bool is_over = false; !is_over;) {
    const double suspended = os::time_suspended() - suspended_before;
    const double limit = std::min(until, round.progressed_at() + quiet + suspended);
    const bool may_leave = !is_of_all || has_news() || sampler_.is_stopping_;
    const double step = std::min(may_leave ? limit : os::kNever, os::now() + kShortestWait);
    due_time_.set(step);
    is_over = (may_leave && os::now() >= limit) || round.wait(step);
  }
  round.stop_awaiting();
}

// It writes a row if some device has answered. The first and the last sample are thorough: they
// wait for every device that is not hung.
template <typename Due>
void TickScheduler::take_sample(Due&& due_of, bool is_thorough, double next_tick_at) {
  const double longest = workers::patience(workers::Lane::kQuick);
  const double quiet = is_thorough ? longest : std::clamp(sampler_.tick_, kShortestWait, longest);
  double time = os::now();
  const std::size_t everybody = sampler_.devices_.size();
  const std::size_t quick = quick_->ask(due_of, quiet, is_thorough);
  const std::size_t slow = slow_->ask(due_of, workers::patience(workers::Lane::kSlow), is_thorough);

  settle(*quick_, os::kNever, quiet, quick == everybody);
  // What comes at the end of a hang is of that moment.
  if (const double came = quick_->progressed_at(); quick && came > time + longest) time = came;
  // A slow answer is waited for only where that delays no quick one, and else is in a later row.
  const bool has_time = quick_->metrics().none() || sampler_.tick_ > 0.1;
  settle(*slow_,
         is_thorough ? os::kNever
         : has_time  ? next_tick_at
                     : 0,
         longest, slow == everybody);

  if (has_news()) {
    answers_in_rows_ = sampler_.answers_;
    sampler_.push_row(time, row_);
  } else if (quick || slow) {
    ++sampler_.missed_ticks_;
  }
}

}  // namespace gpuprobe::sampling
