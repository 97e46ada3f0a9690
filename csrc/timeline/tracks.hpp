// The spans that are open, on tracks in which they nest. A thread has one track. One more is lent
// to each task that overlaps with another on that thread, and to each span that outlasts one around
// it.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "timeline/span_log.hpp"

namespace gpuprobe::timeline {

struct OpenSpan {
  const void* span;
  NameId name;
  double began_at;
  double gc_before;  // The garbage collector's seconds until then.
  bool is_in_file = false;
};

struct Track {
  std::uint32_t id = 0;
  std::uint32_t thread = 0;  // These two are 0 on the track of a single span.
  const void* task = nullptr;
  std::vector<OpenSpan> stack;
};

class Tracks {
 public:
  struct Place {
    Track* track = nullptr;
    std::size_t depth = 0;
  };

  void begin(const SpanEvent& event, double gc_before);
  // Of the span that this ends. It has no track if that began before the timeline did.
  Place find(const SpanEvent& end);
  // Takes the innermost span off its track, which may end with it.
  void pop(Track& track, double time);
  // Moves the innermost span to a track of its own. It is not the only one on its track.
  void set_apart(Track& track);
  void forget_idle();

  template <typename Visit>
  void for_each(Visit&& visit) {
    for (auto& [id, track] : tracks_) visit(track);
  }

 private:
  using Address = std::uintptr_t;
  struct Spare {
    std::uint32_t id;
    double free_since;
  };
  static constexpr std::uint32_t kFirstLent = 1'000'000'000;  // Above the threads' numbers.

  std::uint32_t id_for(const SpanEvent& event) const;
  Track& lend(double since);
  void push(Track& track, const OpenSpan& span);

  std::unordered_map<std::uint32_t, Track> tracks_;                  // By id.
  std::map<std::pair<std::uint32_t, Address>, std::uint32_t> lent_;  // By thread and task.
  std::map<std::tuple<Address, std::uint32_t, std::size_t>, Track*>
      open_;                  // By span, id and depth.
  std::deque<Spare> spares_;  // The longest free is first.
  std::uint32_t next_id_ = kFirstLent;
};

}  // namespace gpuprobe::timeline
