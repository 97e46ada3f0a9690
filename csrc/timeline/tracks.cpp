#include "timeline/tracks.hpp"

#include <iterator>

namespace gpuprobe::timeline {
namespace {

std::uintptr_t address_of(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

}  // namespace

void Tracks::begin(const SpanEvent& event, double gc_before) {
  const std::uint32_t id = id_for(event);
  Track* track = &tracks_[id];
  track->id = id;
  if (!track->stack.empty() && track->task != event.task) {
    track = &lend(event.time);
    lent_[{event.thread, address_of(event.task)}] = track->id;
  }
  track->thread = event.thread;
  track->task = event.task;
  push(*track, {event.span, event.name, event.time, gc_before});
}

Tracks::Place Tracks::find(const SpanEvent& end) {
  // One span can be open many times. That on this track counts, or else another thread's or task's.
  const Address span = address_of(end.span);
  const std::uint32_t id = id_for(end);
  auto found = open_.upper_bound({span, id, SIZE_MAX});
  const auto is_it = [&](auto each) {
    return each != open_.end() && std::get<0>(each->first) == span;
  };
  if (found != open_.begin() && is_it(std::prev(found))) --found;
  return is_it(found) ? Place{found->second, std::get<2>(found->first)} : Place{};
}

void Tracks::pop(Track& track, double time) {
  open_.erase({address_of(track.stack.back().span), track.id, track.stack.size() - 1});
  track.stack.pop_back();
  if (!track.stack.empty() || track.id < kFirstLent) return;
  lent_.erase({track.thread, address_of(track.task)});
  spares_.push_back({track.id, time});
  tracks_.erase(spares_.back().id);
}

void Tracks::set_apart(Track& track) {
  OpenSpan span = track.stack.back();
  span.is_in_file = false;
  pop(track, span.began_at);
  push(lend(span.began_at), span);
}

void Tracks::forget_idle() {
  for (auto each = tracks_.begin(); each != tracks_.end();)
    each = each->second.stack.empty() ? tracks_.erase(each) : std::next(each);
}

std::uint32_t Tracks::id_for(const SpanEvent& event) const {
  const auto lent = lent_.find({event.thread, address_of(event.task)});
  return lent == lent_.end() ? event.thread : lent->second;
}

Track& Tracks::lend(double since) {
  const bool has_spare = !spares_.empty() && spares_.front().free_since <= since;
  const std::uint32_t id = has_spare ? spares_.front().id : next_id_++;
  if (has_spare) spares_.pop_front();
  Track& track = tracks_[id];
  track.id = id;
  return track;
}

void Tracks::push(Track& track, const OpenSpan& span) {
  open_[{address_of(span.span), track.id, track.stack.size()}] = &track;
  track.stack.push_back(span);
}

}  // namespace gpuprobe::timeline
