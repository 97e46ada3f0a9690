// Turns the spans and the GPUs' readings into totals and lines. The span log's lock guards all of
// it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "timeline/gpu_feed.hpp"
#include "timeline/lines.hpp"
#include "timeline/span_log.hpp"
#include "timeline/stall.hpp"
#include "timeline/stall_watch.hpp"
#include "timeline/store.hpp"
#include "timeline/totals.hpp"
#include "timeline/tracks.hpp"

namespace gpuprobe::timeline {

// The marks for when a value gets any of those bits, and for when it loses them. Each is JSON.
struct Condition {
  std::uint64_t mask;
  std::string on;
  std::string off;
};

// How a cell shows in the trace.
struct Label {
  std::string track;  // JSON, or empty.
  std::vector<Condition> conditions;
};

// gpuprobe/_timeline has all the wording.
struct Settings {
  double origin;  // On the clock of os::now().
  long pid;
  std::string header;
  std::vector<Label> labels;  // By cell.
  std::size_t most_detail;
  std::string path;  // Empty if there is no file.
  Owner owner;
  double stall_after;  // These two are as for a StallWatch.
  bool has_peers;
};

class Recorder final : public SpanReader {
 public:
  // `feed` is null where there is no GPU.
  Recorder(const SpanLog& log, Settings settings, std::unique_ptr<GpuFeed> feed);

  void on_spans(const std::vector<SpanEvent>& events, double now) override;
  // `last_line` closes the array.
  void end(std::string last_line);

  // A whole file, as of now.
  std::string text(bool with_detail);
  // What to append to the file; or with `anew`, what to replace it with.
  std::string text_for_file(bool anew);
  Store& store() { return store_; }
  bool is_file_behind() const { return store_.is_file_behind(); }

  double now() const { return now_; }
  double quiet() const { return watch_.quiet(); }
  const Stall& stall() const { return stall_; }  // The latest.
  void note_gil_held();

 private:
  struct Drawn {
    double value = nvml::kNoValue;
    double time = 0;
    std::uint64_t bits = 0;
  };

  void take(const usage::Sample& sample);
  void take(SpanEvent event);
  void take_gc(const SpanEvent& event);
  void draw(const Track& track, const OpenSpan& span, double until);
  void withdraw(const Track& track, const OpenSpan& span);
  void mark(const Fault& fault);
  void mark(const reading::Xid& xid);
  void write_open(std::string& text, bool only_new, bool is_for_file);
  void write_totals(std::string& text, NameId id, bool with_sums = true);
  void write_sums(Line& line, NameId id) const;
  void write_changed_totals(std::string& text);
  void write_state(std::string& text, bool with_late);
  void watch_for_stall(double seconds);
  void note_progress();
  void begin_stall();
  void keep_stall();

  const SpanLog& log_;
  const Settings settings_;
  std::unique_ptr<GpuFeed> feed_;
  usage::Accumulator accumulator_;  // Its times are not less the origin.
  std::vector<Totals> totals_;      // By name.
  Tracks tracks_;
  Store store_;
  std::vector<std::string> names_;  // A copy, since the log's go with its last reader.
  std::vector<Drawn> drawn_;        // By cell.
  double now_ = 0;                  // Seconds after the origin, as all times here are.
  double allowance_;                // How many more short spans may be drawn.
  std::uint64_t undrawn_ = 0;
  double undrawn_until_ = 0;
  std::size_t next_totals_ = 0;  // The name whose turn it is to be written.
  std::string last_line_;
  double gc_ = 0;  // The seconds in which the garbage collector has run.
  double gc_since_ = nvml::kNoValue;

  StallWatch watch_;
  Stall stall_;
  bool has_progressed_ = false;
  double progress_at_ = 0;
  std::vector<usage::Tally> quiet_sums_;  // By cell.
};

}  // namespace gpuprobe::timeline
