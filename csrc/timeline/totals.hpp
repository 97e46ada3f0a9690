// What the spans of each name add up to. A span costs the same however many GPUs there are: it only
// counts time, which is multiplied out with the GPUs' values when one of those is about to change.
#pragma once

#include <array>
#include <vector>

#include "reading/catalog.hpp"
#include "timeline/span_log.hpp"

namespace gpuprobe::timeline {

// A value of one series of one device.
struct Sample {
  std::size_t cell;
  double value;  // NaN for a read that failed.
  double time;
  double expires_at;
};

class Totals {
 public:
  // One cell, over the time in which at least one span of the name was open.
  struct Sum {
    double peak = nvml::kNoValue;  // For flags, every bit that was seen.
    double integral = 0;           // For flags, the time in which any was set. A counter's rise.
    double seconds = 0;            // For which there was a value.
  };

  struct Name {
    std::uint64_t count = 0;  // These four are of the spans that have ended.
    double seconds = 0;
    double squares = 0;
    double longest = 0;
    std::array<double, 8> ends{};  // When the last few ended, at their number modulo 8.
    std::uint64_t open = 0;
    double open_starts = 0;    // The sum of their times.
    double covered = 0;        // Seconds in which any was open.
    std::vector<Sum> sums;     // By cell.
    bool has_changed = false;  // Since the file got its sums.
    bool is_in_file = false;

    double open_seconds(double now) const { return static_cast<double>(open) * now - open_starts; }

   private:
    friend class Totals;
    double open_since = 0;
    double counted_until = 0;
    double unsettled = 0;  // Covered time that the sums do not have yet.
    bool is_active = false;
  };

  explicit Totals(std::vector<reading::Kind> kinds);  // By cell.

  void begin(NameId id, double time);
  void end(NameId id, double began_at, double time);
  void take(const Sample& sample);
  // Brings the sums up to that time.
  void settle(double time);

  std::vector<Name>& names() { return names_; }
  const Sample& last(std::size_t cell) const { return last_[cell]; }
  const Sample& last_known(std::size_t cell) const { return last_known_[cell]; }

 private:
  const std::vector<reading::Kind> kinds_;
  std::vector<Sample> last_;
  std::vector<Sample> last_known_;  // The last that had a value.
  std::vector<Name> names_;         // By id.
  std::vector<NameId> active_;      // Those that were open at some time since `settled_at_`.
  double settled_at_ = 0;
};

}  // namespace gpuprobe::timeline
