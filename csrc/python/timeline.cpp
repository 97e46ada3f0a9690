// The native half of gpuprobe.Timeline. gpuprobe/_timeline has checked the arguments.
#include "timeline/timeline.hpp"

#include <pybind11/stl.h>

#include "python/events.hpp"
#include "python/sampler.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

using timeline::Timeline;

struct OwnedTimeline {
  std::shared_ptr<Timeline> native;
};

using Conditions = std::vector<std::tuple<std::uint64_t, std::string, std::string>>;

OwnedTimeline make_timeline(const OwnedSampler* sampler, const SharedXids* xids,
                            const std::vector<std::pair<std::string, Conditions>>& labels,
                            double origin, long pid, std::string header, std::size_t detail,
                            std::string path, timeline::Owner owner, double stall_after,
                            bool has_peers, bool aborts, std::pair<int, int> dump) {
  timeline::Settings settings{origin,          pid,   std::move(header), {},       detail,
                              std::move(path), owner, stall_after,       has_peers};
  for (const auto& [track, conditions] : labels) {
    timeline::Label& label = settings.labels.emplace_back(timeline::Label{track, {}});
    for (const auto& [mask, on, off] : conditions) label.conditions.push_back({mask, on, off});
  }
  std::unique_ptr<timeline::GpuFeed> feed;
  if (sampler) feed = std::make_unique<timeline::GpuFeed>(sampler->native, xids->native, origin);
  return {std::make_shared<Timeline>(settings, std::move(feed),
                                     timeline::OnStall{aborts, dump.first, dump.second})};
}

void start_timeline(const OwnedTimeline& self) {
  if (!os::per_process<timeline::SpanLog>().has_readers()) forget_span_names();
  self.native->start();
}

bool await_file(const OwnedTimeline& self, double seconds) {
  return answering_signals(seconds,
                           [&](double step) { return self.native->wait_until_written(step); });
}

py::str timeline_text(const OwnedTimeline& self, bool with_detail) {
  return without_gil([&] { return self.native->text(with_detail); });
}

// For tests: the lines of a job whose times are given. Each step is a time, a span's name as JSON,
// and '(' or ')' for its ends; or '<' or '>' for the garbage collector's; or '.' to collect.
std::string replay_spans(const std::vector<std::tuple<double, std::string, char>>& steps,
                         double stall_after, bool has_peers) {
  using timeline::SpanEvent;
  timeline::SpanLog log;
  timeline::Recorder recorder(log, {0, 0, "", {}, 1 << 16, "", 0, stall_after, has_peers}, nullptr);
  log.add_name("null");  // In the place of kOther.
  std::vector<char> spans(timeline::kMostNames + 1);
  std::vector<SpanEvent> events;
  for (const auto& [time, name, what] : steps) {
    if (what == '(' || what == ')') {
      const timeline::NameId id = log.add_name(name);
      events.push_back({time, &spans[id], nullptr, what == '(' ? id : SpanEvent::kEnd, 0, 1});
    } else if (what == '.') {
      recorder.on_spans(std::exchange(events, {}), time);
    } else {
      const timeline::NameId end = what == '<' ? SpanEvent::kGcStart : SpanEvent::kGcStop;
      events.push_back({time, nullptr, nullptr, end, 0, 1});
    }
  }
  return recorder.text(false);
}

}  // namespace

void register_timeline(py::module_& module) {
  module.def("replay_spans", replay_spans);
  module.def("now", os::now);
  define_class<OwnedTimeline>(module, "Timeline")
      .def(py::init(&make_timeline), "sampler"_a, "xids"_a, "labels"_a, "origin"_a, "pid"_a,
           "header"_a, "detail"_a, "path"_a, "owner"_a, "stall_after"_a, "has_peers"_a, "aborts"_a,
           "dump"_a)
      .def("start", start_timeline)
      .def("stop", [](const OwnedTimeline& self,
                      const std::string& last_line) { self.native->stop(last_line); })
      .def("wait_until_written", await_file)
      .def("add_exit_status", [](const OwnedTimeline& self) { self.native->add_exit_status(); })
      .def("is_file_whole", [](const OwnedTimeline& self) { return self.native->is_file_whole(); })
      .def("draw", [](const OwnedTimeline& self, double time,
                      const std::string& line) { self.native->draw(time, line); })
      .def("keep", [](const OwnedTimeline& self, const std::string& key,
                      const std::string& line) { self.native->keep(key, line); })
      .def("take_stall", [](const OwnedTimeline& self) { return self.native->take_stall(); })
      .def("text", timeline_text)
      .def("file_error", [](const OwnedTimeline& self) { return self.native->file_error(); })
      .def("is_inherited", [](const OwnedTimeline& self) { return self.native->is_inherited(); });
}

}  // namespace gpuprobe::python
