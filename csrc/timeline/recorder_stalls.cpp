// The part of the recorder that follows the job's progress.
#include <algorithm>

#include "timeline/recorder.hpp"

namespace gpuprobe::timeline {

void Recorder::watch_for_stall(double seconds) {
  if (std::exchange(has_progressed_, false)) {
    note_progress();
    return;
  }
  watch_.pass(seconds);
  if (stall_.lasts() || watch_.quiet() < watch_.limit() / 2) return;
  quiet_sums_.resize(drawn_.size());
  for (std::size_t cell = 0; cell < drawn_.size(); ++cell) {
    if (!accumulator_.stands(cell)) continue;
    quiet_sums_[cell].integral += accumulator_.last_known(cell).value * StallWatch::awake(seconds);
    quiet_sums_[cell].seconds += StallWatch::awake(seconds);
  }
  if (watch_.quiet() >= watch_.limit()) begin_stall();
}

void Recorder::note_progress() {
  StallWatch::Position position;
  for (const Totals& name : totals_)
    position.most_ended = std::max(position.most_ended, name.count);
  double latest = -os::kNever;
  tracks_.for_each([&](const Track& track) {
    if (track.stack.empty() || track.stack.back().began_at < latest) return;
    latest = track.stack.back().began_at;
    position.ended = totals_[track.stack.back().name].count;
  });
  position.has_just_begun = latest >= progress_at_;
  watch_.progress(position);
  quiet_sums_.clear();
  if (!stall_.lasts()) return;
  stall_.until = progress_at_;
  keep_stall();
}

void Recorder::begin_stall() {
  constexpr std::size_t kMostOpen = 20;
  std::vector<OpenSpan> open;
  tracks_.for_each(
      [&](const Track& track) { open.insert(open.end(), track.stack.begin(), track.stack.end()); });
  std::stable_sort(open.begin(), open.end(),
                   [](const OpenSpan& a, const OpenSpan& b) { return a.began_at < b.began_at; });
  stall_ = {stall_.number + 1, progress_at_, watch_.limit(), nvml::kNoValue, false, {}, {}};
  for (std::size_t i = open.size() - std::min(open.size(), kMostOpen); i < open.size(); ++i)
    stall_.open.push_back(names_[open[i].name]);
  for (const usage::Tally& sum : quiet_sums_)
    stall_.means.push_back(sum.seconds > 0 ? sum.integral / sum.seconds : nvml::kNoValue);
  keep_stall();
}

void Recorder::note_gil_held() {
  stall_.is_gil_held = true;
  keep_stall();
}

void Recorder::keep_stall() { store_.keep("stall", stall_.line(settings_.pid, now_)); }

}  // namespace gpuprobe::timeline
