#include "engine/conductor.hpp"

#include <algorithm>
#include <cmath>
#include <thread>
#include <unordered_map>
#include <utility>

#include "engine/readout.hpp"

namespace gpuprobe::engine {
namespace {

// A row waits at least this long for a device, so that a busy host does not leave it behind.
constexpr double kShortestWait = 0.02;

}  // namespace

// One lane's job for each device. They are posted again and again.
class Conductor::Round final : public Batch {
 public:
  Round(std::shared_ptr<Sampler> sampler, Lane lane)
      : Batch(sampler->devices_.size()),
        sampler_(std::move(sampler)),
        lane_(lane),
        tracks_(sampler_->devices_.size()) {
    for (std::size_t i = 0; i < sampler_->metrics_.size(); ++i) {
      mine_[i] = metric(sampler_->metrics_[i]).is_slow() == (lane == Lane::kSlow);
    }
    for (Track& track : tracks_) track.readings.resize(sampler_->metrics_.size());
  }

  bool is_empty() const { return mine_.none(); }

  // Asks each device that has answered its last question. What falls due meanwhile is kept for it.
  // Only a device that was prompt before is waited for, unless `is_thorough`.
  void ask(const Plan::Subset& due, double promptness, bool is_thorough) {
    orders_.clear();
    const double now = os::now();
    for (std::size_t device = 0; device < tracks_.size(); ++device) {
      Track& track = tracks_[device];
      track.due |= due & mine_;
      if (track.due.none() || is_outstanding(device)) continue;
      const WorkerId worker = sampler_->devices_[device]->worker(lane_);
      // Somebody else's call may be stuck in this worker already.
      const bool is_stuck = is_thorough && is_hung(worker) && !sampler_->has_just_resumed();
      track.plan = &plans_.try_emplace(track.due, sampler_->metrics_, track.due).first->second;
      track.due.reset();
      sampler_->states_[device].waiting(lane_) = is_stuck ? busy_since(worker) : now;
      orders_.push_back({device, worker, is_thorough ? !is_stuck : track.took < promptness});
    }
    post(orders_);
  }

  // Waits for the jobs that nobody awaits, too, unless they hang.
  void drain() {
    for (std::size_t device = 0; device < tracks_.size(); ++device) {
      while (is_outstanding(device) &&
             os::now() - sampler_->state(device).waiting(lane_) < patience(Lane::kQuick)) {
        std::this_thread::sleep_for(os::Seconds(200e-6));
      }
    }
  }

 private:
  // The conductor touches only `due` while the job is outstanding, and the worker never does.
  struct Track {
    Plan::Subset due;
    const Plan* plan = nullptr;
    GpmSamples gpm;
    std::vector<Reading> readings;
    double took = 0;
  };

  void run(std::size_t device) override {
    Track& track = tracks_[device];
    Device& gpu = *sampler_->devices_[device];
    const double posted_at = sampler_->state(device).waiting(lane_);
    const double asked_at = os::now();
    track.plan->read(gpu, lane_, track.gpm, track.readings.data());
    const double ended_at = os::now();
    track.took = ended_at - asked_at;
    keep_recent(*track.plan, gpu, lane_, track.readings.data(), asked_at);
    sampler_->publish(
        {device, lane_, *track.plan, track.readings.data(), posted_at, asked_at, ended_at});
  }

  const std::shared_ptr<Sampler> sampler_;
  const Lane lane_;
  Plan::Subset mine_;
  std::vector<Track> tracks_;
  std::unordered_map<Plan::Subset, Plan> plans_;
  std::vector<Order> orders_;
};

Conductor::Conductor(const std::shared_ptr<Sampler>& sampler)
    : sampler_(*sampler),
      quick_(std::make_shared<Round>(sampler, Lane::kQuick)),
      slow_(std::make_shared<Round>(sampler, Lane::kSlow)),
      periods_begun_(sampler->metrics_.size(), -1),
      row_(sampler->ring_.width()) {}

// Ticks are counted from the start, so lateness never adds up. A tick whose time has passed is
// skipped, and not made up for with a burst.
void Conductor::run() {
  const double step = sampler_.tick_;
  const double origin = os::now();
  bool samples_last = false;
  for (double tick = 0;;) {
    const double next_at = origin + (tick + 1) * step;
    if (!take_sample(due_at(tick), tick == 0, next_at)) ++sampler_.missed_ticks_;
    if (tick == 0) sampler_.enter(Sampler::Phase::kRunning);

    sampler_.expect_back(next_at);
    std::unique_lock lock(sampler_.mutex_);
    if (sampler_.changed_.wait_until(lock, os::at(next_at),
                                     [&] { return sampler_.is_stopping_.load(); })) {
      samples_last = sampler_.samples_before_stopping_;
      break;
    }
    const double next = std::max(tick + 1, std::floor((os::now() - origin) / step));
    sampler_.missed_ticks_ += static_cast<std::uint64_t>(next - tick - 1);
    tick = next;
  }

  sampler_.expect_back(0);
  if (samples_last) take_sample(Plan::Subset().set(), true, 0);
  sampler_.expect_back(os::kNever);
  for (Round* round : {quick_.get(), slow_.get()}) {
    round->drain();
    round->withdraw();
  }
  dismiss_idle_threads();
  sampler_.enter(Sampler::Phase::kEnded);
}

Plan::Subset Conductor::due_at(double tick) {
  Plan::Subset due;
  for (std::size_t i = 0; i < periods_begun_.size(); ++i) {
    const double period = std::floor((tick + 0.5) * sampler_.tick_ / sampler_.intervals_[i]);
    due[i] = period > std::exchange(periods_begun_[i], period);
  }
  return due;
}

// Leaves the rest of the round behind at `until`, or once no device has answered for `quiet`
// seconds. While no device at all answers there is nobody to go on for, so it stays.
void Conductor::settle(Round& round, double until, double quiet) {
  for (bool is_over = false; !is_over;) {
    const double limit =
        std::min(until, std::max(round.progressed_at(), sampler_.awake_since()) + quiet);
    const bool may_leave = has_news() || sampler_.is_stopping_;
    const double step = std::min(may_leave ? limit : os::kNever, os::now() + kShortestWait);
    sampler_.expect_back(step);
    is_over = (may_leave && os::now() >= limit) || round.wait(step);
  }
  round.stop_awaiting();
}

// Whether it wrote a row, which needs some device to have answered. The first and the last sample
// are thorough: they wait for every device that is not hung.
bool Conductor::take_sample(const Plan::Subset& due, bool is_thorough, double next_tick_at) {
  const double longest = patience(Lane::kQuick);
  const double quiet = is_thorough ? longest : std::clamp(sampler_.tick_, kShortestWait, longest);
  const double time = os::now();
  quick_->ask(due, quiet, is_thorough);
  slow_->ask(due, patience(Lane::kSlow), is_thorough);

  settle(*quick_, os::kNever, quiet);
  // A slow answer is waited for only where that delays no quick one, and else is in a later row.
  const bool has_time = quick_->is_empty() || sampler_.tick_ > 0.1;
  settle(*slow_, is_thorough ? os::kNever : has_time ? next_tick_at : 0, longest);

  if (!has_news()) return false;
  answers_in_rows_ = sampler_.answers_;
  sampler_.push_row(time, row_);
  return true;
}

}  // namespace gpuprobe::engine
