// How many spans of one name there were, and how long they took.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace gpuprobe::timeline {

struct Totals {
  static constexpr std::size_t kLast = 16;

  std::uint64_t count = 0;  // These are of the spans that have ended.
  double seconds = 0;
  double squares = 0;
  double longest = 0;
  double gc = 0;  // The seconds in which the garbage collector ran.
  double gc_in_longest = 0;
  std::array<double, kLast> ends{};  // Of the last few, at their number modulo kLast.
  std::array<double, kLast> lengths{};
  double first = 0;               // When the first began.
  std::vector<double> some_ends;  // When each `every`th ended.
  std::uint64_t every = 1;
  std::uint64_t open = 0;
  double open_starts = 0;    // The sum of their times.
  bool has_changed = false;  // Since the file got its sums.
  bool is_in_file = false;

  void begin(double time) {
    if (count + open++ == 0) first = time;
    open_starts += time;
  }

  void end(double began_at, double time, double own_gc) {
    const double length = time - began_at;
    lengths[count % kLast] = length;
    ends[count++ % kLast] = time;
    if ((count & (every - 1)) == 0) note_end(time);
    seconds += length;
    squares += length * length;
    gc += own_gc;
    if (length > longest) gc_in_longest = own_gc;
    longest = std::max(longest, length);
    open_starts = --open > 0 ? open_starts - began_at : 0;
  }

  void note_end(double time) {
    constexpr std::size_t kMost = 64;
    some_ends.push_back(time);
    if (some_ends.size() < kMost) return;
    for (std::size_t i = 0; i < kMost / 2; ++i) some_ends[i] = some_ends[2 * i + 1];
    some_ends.resize(kMost / 2);
    every *= 2;
  }

  double open_seconds(double now) const { return static_cast<double>(open) * now - open_starts; }
};

}  // namespace gpuprobe::timeline
