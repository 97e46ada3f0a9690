// Decides when a job in which no span begins or ends has stalled.
#pragma once

#include <algorithm>
#include <cstdint>

#include "os/clock.hpp"

namespace gpuprobe::timeline {

class StallWatch {
 public:
  // Where the job stands after its latest span began or ended.
  struct Position {
    std::uint64_t most_ended = 0;  // Of any name.
    std::uint64_t ended = 0;       // Of the name of the open span that began last.
    bool has_just_begun = false;   // Nothing has happened inside that span.
  };

  // `after` is in seconds, or 0 to go by the job's pace.
  StallWatch(double after, bool has_peers)
      : after_(after), has_peers_(has_peers), limit_(after > 0 ? after : os::kNever) {}

  // A longer step means that this process was suspended, and counts only as much as this one.
  static double awake(double seconds) { return std::min(seconds, 0.25); }

  void pass(double seconds) { quiet_ += awake(seconds); }

  void progress(const Position& position) {
    longest_ = std::max(longest_, quiet_);
    quiet_ = 0;
    if (after_ == 0) limit_ = std::max(least_limit(position), 3 * longest_);
  }

  double quiet() const { return quiet_; }
  double longest() const { return longest_; }  // Of the earlier silences.
  double limit() const { return limit_; }

 private:
  double least_limit(const Position& position) const {
    if (position.most_ended < 3) return os::kNever;                  // It has no pace yet.
    if (position.has_just_begun && position.ended < 3) return 1800;  // As for a first compilation.
    // A checkpoint may lie between the steps, or on another rank. NCCL gives up after 600 s.
    return position.ended < 10 || has_peers_ ? 300 : 60;
  }

  const double after_;
  const bool has_peers_;
  double limit_;
  double quiet_ = 0;
  double longest_ = 0;
};

}  // namespace gpuprobe::timeline
