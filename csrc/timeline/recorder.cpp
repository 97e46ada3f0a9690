#include "timeline/recorder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuprobe::timeline {
namespace {

// A flood of short spans would push all else out of the detail, and cost more than they do.
constexpr double kShortSpan = 1e-3, kMostAtOnce = 50'000, kMostEachSecond = 1000;
// Seconds after which a value is drawn again, so that it outlives the oldest detail.
constexpr double kRedrawn = 10;
// Bytes of totals in one write. Names beyond that take turns, and meanwhile give only their times.
constexpr std::size_t kMostTotalsAtOnce = 32 << 10;

double in_whole_micros(double seconds) { return std::round(seconds * 1e6) / 1e6; }

double unix_time() {
  return os::Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

Recorder::Recorder(const SpanLog& log, Settings settings, std::unique_ptr<GpuFeed> feed)
    : log_(log),
      settings_(std::move(settings)),
      feed_(std::move(feed)),
      accumulator_(feed_ ? feed_->sampler().devices() : reading::Devices(),
                   feed_ ? feed_->sampler().metrics() : std::vector<reading::MetricId>(), true),
      store_(settings_.most_detail, !settings_.path.empty()),
      drawn_(settings_.labels.size()),
      allowance_(kMostAtOnce),
      watch_(settings_.stall_after, settings_.has_peers) {}

void Recorder::on_spans(const std::vector<SpanEvent>& events, double now) {
  while (names_.size() < log_.names().size()) names_.push_back(log_.names()[names_.size()]);
  const double before = std::exchange(now_, now - settings_.origin);
  allowance_ = std::min(kMostAtOnce, allowance_ + kMostEachSecond * (now_ - before));

  totals_.resize(names_.size());

  const GpuFeed::Arrivals arrivals = feed_ ? feed_->take() : GpuFeed::Arrivals();
  auto sample = arrivals.samples.begin();
  for (const SpanEvent& event : events) {
    while (sample != arrivals.samples.end() && sample->time <= event.time) take(*sample++);
    take(event);
  }
  while (sample != arrivals.samples.end()) take(*sample++);
  for (const std::size_t id : accumulator_.active()) totals_[id].has_changed = true;
  accumulator_.settle(now);
  tracks_.forget_idle();
  watch_for_stall(now_ - before);
  for (const Fault& fault : arrivals.faults) mark(fault);
  for (const reading::Xid& xid : arrivals.xids) mark(xid);
}

void Recorder::end(std::string last_line) {
  feed_.reset();
  accumulator_.finish(now_ + settings_.origin);
  last_line_ = std::move(last_line);
}

void Recorder::take(SpanEvent event) {
  const double time = std::exchange(event.time, event.time - settings_.origin);
  if (event.name == SpanEvent::kGcStart || event.name == SpanEvent::kGcStop) {
    take_gc(event);
    return;
  }
  has_progressed_ = true;
  progress_at_ = event.time;
  if (event.name != SpanEvent::kEnd) {
    if (event.owner && settings_.owner && event.owner != settings_.owner) return;
    if (event.name >= names_.size()) event.name = kOther;  // Its id is of an earlier timeline.
    tracks_.begin(event, gc_);
    totals_[event.name].begin(event.time);
    accumulator_.begin(event.name, time);
    return;
  }
  const auto [track, depth] = tracks_.find(event);
  if (!track) return;
  // Those inside it that are still open, as in a generator, no longer nest in it.
  while (track->stack.size() > depth + 1) {
    withdraw(*track, track->stack.back());
    tracks_.set_apart(*track);
  }
  const OpenSpan& span = track->stack.back();
  totals_[span.name].end(span.began_at, event.time, gc_ - span.gc_before);
  accumulator_.end(span.name, time);
  draw(*track, span, event.time);
  tracks_.pop(*track, event.time);
}

// Each running timeline notes the same collection.
void Recorder::take_gc(const SpanEvent& event) {
  const bool is_start = event.name == SpanEvent::kGcStart;
  const double since = std::exchange(gc_since_, is_start ? event.time : nvml::kNoValue);
  if (!is_start && !std::isnan(since)) gc_ += event.time - since;
}

void Recorder::draw(const Track& track, const OpenSpan& span, double until) {
  if (until - span.began_at < kShortSpan && !span.is_in_file) {
    if (allowance_ < 1) {
      ++undrawn_;
      undrawn_until_ = until;
      return;
    }
    --allowance_;
  }
  std::string whole, end;
  Line(whole, 'X', settings_.pid, span.began_at)
      << R"(,"tid":)" << track.id << R"(,"dur":)" << Micros(until, span.began_at) << R"(,"name":)"
      << names_[span.name];
  if (span.is_in_file) Line(end, 'E', settings_.pid, until) << R"(,"tid":)" << track.id;
  store_.add_detail(until, whole, span.is_in_file ? end : whole);
}

void Recorder::withdraw(const Track& track, const OpenSpan& span) {
  if (!span.is_in_file) return;
  std::string end;
  Line(end, 'E', settings_.pid, span.began_at)
      << R"(,"tid":)" << track.id << R"(,"args":{"moved":true})";
  store_.add_to_file(end);
}

void Recorder::take(const usage::Sample& sample) {
  accumulator_.take(sample);
  if (std::isnan(sample.value)) return;
  const double time = std::max(0.0, sample.time - settings_.origin);
  const Label& label = settings_.labels[sample.cell];
  Drawn& drawn = drawn_[sample.cell];
  std::string lines;
  // A real card's power is never quite the same twice.
  const bool is_same = std::abs(sample.value - drawn.value) < 0.5 &&
                       std::abs(sample.value - drawn.value) <= 0.005 * std::abs(drawn.value);
  if (!label.track.empty() && (!is_same || time > drawn.time + kRedrawn)) {
    Line(lines, 'C', settings_.pid, time)
        << R"(,"name":)" << label.track << R"(,"args":{"value":)" << sample.value << "}";
    drawn.value = sample.value;
    drawn.time = time;
  }
  for (const auto& [mask, on, off] : label.conditions) {
    const bool is_on = static_cast<std::uint64_t>(sample.value) & mask;
    if (is_on == static_cast<bool>(drawn.bits & mask)) continue;
    Line(lines, 'i', settings_.pid, time) << R"(,"s":"p","name":)" << (is_on ? on : off)
                                          << R"(,"args":{"cell":)" << sample.cell << "}";
  }
  if (!label.conditions.empty()) drawn.bits = static_cast<std::uint64_t>(sample.value);
  if (!lines.empty()) store_.add_detail(time, lines, lines);
}

void Recorder::mark(const Fault& fault) {
  const char* name = nvml::ok(fault.status)          ? "GPU answers again"
                     : fault.status == nvml::kSilent ? "GPU does not answer"
                                                     : "GPU fails";
  std::string line;
  Line(line, 'i', settings_.pid, now_)
      << R"(,"s":"p","name":")" << name << R"(","args":{"device":)" << fault.device
      << R"(,"status":)" << static_cast<long>(fault.status) << "}";
  store_.add_event(line);
}

void Recorder::mark(const reading::Xid& xid) {
  const double age = unix_time() - xid.unix_time;
  std::string line;
  Line(line, 'i', settings_.pid, std::clamp(now_ - age, 0.0, now_))
      << R"(,"s":"p","name":"Xid )" << xid.code << R"(","args":{"gpu":)" << xid.device
      << R"(,"xid":)" << xid.code << "}";
  store_.add_event(line);
}

void Recorder::write_open(std::string& text, bool only_new, bool is_for_file) {
  tracks_.for_each([&](Track& track) {
    for (OpenSpan& span : track.stack) {
      if (only_new && span.is_in_file) continue;
      span.is_in_file = span.is_in_file || is_for_file;
      Line(text, 'B', settings_.pid, span.began_at)
          << R"(,"tid":)" << track.id << R"(,"name":)" << names_[span.name];
    }
  });
}

void Recorder::write_totals(std::string& text, NameId id, bool with_sums) {
  const Totals& name = totals_[id];
  Line line(text, 'M', settings_.pid, now_);
  line << R"(,"name":"gpuprobe_totals","args":{"id":)" << id << R"(,"name":)" << names_[id]
       << R"(,"count":)" << name.count << R"(,"seconds":)" << name.seconds << R"(,"squares":)"
       << name.squares << R"(,"longest":)" << name.longest << R"(,"open":)" << name.open
       << R"(,"open_seconds":)" << name.open_seconds(now_) << R"(,"covered":)"
       << accumulator_.covered(id) << R"(,"first":)" << name.first << R"(,"gc":)"
       << in_whole_micros(name.gc - name.gc_in_longest);
  const std::uint64_t first = name.count - std::min<std::uint64_t>(name.count, Totals::kLast);
  const auto write_last = [&](const char* key, const auto& values) {
    line << key;
    for (std::uint64_t i = first; i < name.count; ++i)
      line << (i > first ? "," : "") << in_whole_micros(values[i % Totals::kLast]);
  };
  write_last(R"(,"ends":[)", name.ends);
  write_last(R"(],"lengths":[)", name.lengths);
  line << R"(],"some_ends":[)" << name.every << ",[";
  for (std::size_t i = 0; i < name.some_ends.size() && with_sums; ++i)
    line << (i ? "," : "") << std::round(name.some_ends[i] * 1e4) / 1e4;
  line << R"(]],"sums":[)";
  if (with_sums) write_sums(line, id);
  line << "]}";
}

// By device: its energy, and then a tally for each metric.
void Recorder::write_sums(Line& line, NameId id) const {
  const std::size_t devices = accumulator_.device_count();
  for (std::size_t device = 0, cell = 0; device < devices; ++device) {
    const char* before = device ? ",[[" : "[[";
    for (const double field : accumulator_.energy(id, device).fields())
      line << std::exchange(before, ",") << field;
    for (; cell < (device + 1) * drawn_.size() / devices; ++cell) {
      const usage::Tally tally = accumulator_.tally(id, cell);
      line << "],[" << tally.peak << "," << tally.integral << "," << tally.seconds << ","
           << tally.change;
      for (const auto& [flags, seconds] : tally.seconds_by_flags)
        line << "," << flags << "," << seconds;
    }
    line << "]]";
  }
}

void Recorder::write_changed_totals(std::string& text) {
  const std::size_t first = next_totals_;
  std::size_t written = 0;
  for (std::size_t turn = first; turn < first + totals_.size(); ++turn) {
    const auto id = static_cast<NameId>(turn % totals_.size());
    Totals& name = totals_[id];
    const bool has_room = written < kMostTotalsAtOnce || !last_line_.empty();
    if (!name.has_changed || (!has_room && name.is_in_file)) continue;
    const std::size_t before = text.size();
    write_totals(text, id, has_room);
    written += text.size() - before;
    name.is_in_file = true;
    name.has_changed = !has_room;
    if (has_room) next_totals_ = id + 1;
  }
}

void Recorder::write_state(std::string& text, bool with_late) {
  Line line(text, 'M', settings_.pid, now_);
  line << R"(,"name":"gpuprobe_state","args":{"started":)"
       << unix_time() - (os::now() - settings_.origin) << R"(,"undrawn":)" << undrawn_
       << R"(,"undrawn_until":)" << undrawn_until_ << R"(,"dropped_until":)"
       << store_.dropped_until() << R"(,"dropped_events":)" << store_.dropped_events()
       << R"(,"gc":)" << in_whole_micros(gc_) << R"(,"quiet":)" << in_whole_micros(watch_.quiet())
       << R"(,"longest_quiet":)" << in_whole_micros(watch_.longest()) << R"(,"stall_after":)"
       << watch_.limit() << R"(,"late":[)";
  const auto micros = [](double seconds) { return std::llround(seconds * 1e6); };
  for (std::size_t id = 0, listed = 0; with_late && id < totals_.size(); ++id) {
    const Totals& name = totals_[id];
    if (!name.has_changed) continue;
    line << (listed++ ? ",[" : "[") << id << "," << name.count << "," << name.open << ","
         << micros(name.seconds) << "," << micros(name.open_seconds(now_)) << ","
         << micros(accumulator_.covered(id)) << "]";
  }
  line << R"(],"last":[)";
  for (std::size_t cell = 0; cell < drawn_.size(); ++cell) {
    const usage::Sample& last = accumulator_.last_known(cell);
    line << (cell ? ",[" : "[") << last.value;
    if (!accumulator_.stands(cell)) line << "," << std::max(0.0, last.time - settings_.origin);
    line << "]";
  }
  line << "]}";
}

std::string Recorder::text(bool with_detail) {
  std::string text = settings_.header;
  store_.append_events(text);
  for (std::size_t id = 0; id < totals_.size(); ++id) {
    if (totals_[id].count || totals_[id].open) write_totals(text, static_cast<NameId>(id));
  }
  if (with_detail) store_.append_detail(text);
  write_open(text, false, false);
  write_state(text, false);
  return std::move(text += last_line_);
}

std::string Recorder::text_for_file(bool anew) {
  std::string lines = store_.take_unwritten();
  write_open(lines, true, true);
  if (anew) {
    for (Totals& name : totals_) name.is_in_file |= std::exchange(name.has_changed, false);
    return text(true);
  }
  write_changed_totals(lines);
  write_state(lines, true);
  return lines + last_line_;
}

}  // namespace gpuprobe::timeline
