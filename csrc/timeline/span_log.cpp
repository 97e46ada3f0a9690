#include "timeline/span_log.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace gpuprobe::timeline {

void SpanLog::note(const void* span, const void* task, NameId name, Owner owner) {
  constexpr std::size_t kCrowded = 8192, kMostBuffered = 8 * kCrowded;
  thread_local std::shared_ptr<Buffer> own;
  if (!own || own->log != this) {
    auto fresh = std::make_shared<Buffer>();
    const std::lock_guard lock(mutex);
    fresh->log = this;
    fresh->thread = ++threads_;
    own = buffers_.emplace_back(std::move(fresh));
  }
  Buffer& buffer = *own;
  {
    const std::lock_guard lock(buffer.mutex);
    buffer.events.push_back({os::now(), span, task, name, owner, buffer.thread});
    if (buffer.events.size() % kCrowded == 0) crowded.notify_one();
    if (buffer.events.size() < kMostBuffered) return;
  }
  const std::lock_guard lock(mutex);
  collect();
}

NameId SpanLog::add_name(const std::string& json) {
  const std::lock_guard lock(mutex);
  if (const auto known = ids_.find(json); known != ids_.end()) return known->second;
  if (names_.size() > kMostNames) return kOther;
  names_.push_back(json);
  return ids_[json] = static_cast<NameId>(names_.size() - 1);
}

void SpanLog::collect() {
  // What happens from now on is left for next time, or an end could be seen before its beginning.
  const double now = os::now();
  const auto is_due = [&](const SpanEvent& event) { return event.time <= now; };
  collected_.clear();
  std::size_t sources = 0;
  for (std::shared_ptr<Buffer>& buffer : buffers_) {
    bool is_needed = buffer.use_count() > 1;
    {
      const std::lock_guard lock(buffer->mutex);
      std::vector<SpanEvent>& events = buffer->events;
      const auto due = std::partition_point(events.begin(), events.end(), is_due);
      sources += due != events.begin();
      collected_.insert(collected_.end(), events.begin(), due);
      events.erase(events.begin(), due);
      is_needed = is_needed || !events.empty();
    }
    if (!is_needed) buffer.reset();
  }
  buffers_.erase(std::remove(buffers_.begin(), buffers_.end(), nullptr), buffers_.end());
  if (sources > 1) {
    std::stable_sort(collected_.begin(), collected_.end(),
                     [](const SpanEvent& a, const SpanEvent& b) { return a.time < b.time; });
  }
  for (SpanReader* reader : readers_) reader->on_spans(collected_, now);
}

void SpanLog::add(SpanReader& reader) {
  collect();
  if (readers_.empty()) {
    names_ = {R"json("(other)")json"};
    ids_ = {{names_[kOther], kOther}};
  }
  readers_.push_back(&reader);
  has_readers_ = true;
}

void SpanLog::remove(SpanReader& reader) {
  collect();
  readers_.erase(std::remove(readers_.begin(), readers_.end(), &reader), readers_.end());
  has_readers_ = !readers_.empty();
}

}  // namespace gpuprobe::timeline
