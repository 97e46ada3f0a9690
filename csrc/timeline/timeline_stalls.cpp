// What a timeline does about a stall without Python, which may be unable to run.
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "timeline/timeline.hpp"

namespace gpuprobe::timeline {
namespace {

// Seconds. Python asks ten times a second, if it can get the GIL.
constexpr double kGilHeldAfter = 1;
// Seconds in which the file gets the stall, and the other ranks notice theirs.
constexpr double kAbortAfter = 1.5;
constexpr double kLongestLastWrite = 5;

// On a thread of its own, since nobody may be reading.
void say(std::string text) {
  try {
    os::start_thread("gpuprobe-stall",
                     [said = std::move(text)] { std::fputs(said.c_str(), stderr); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the file has it.
  }
}

// faulthandler writes nothing but printable ASCII and newlines.
std::string as_json(const std::string& ascii) {
  std::string json = "\"";
  for (const char each : ascii) {
    if (each == '"' || each == '\\' || each == '\n') json += '\\';
    json += each == '\n' ? 'n' : each < ' ' ? '?' : each;
  }
  return json + '"';
}

}  // namespace

std::uint64_t Timeline::take_stall() {
  const std::lock_guard lock(log_.mutex);
  unasked_ = 0;
  const std::uint64_t number = recorder_.stall().number;
  return std::exchange(taken_, number) == number ? 0 : number;
}

void Timeline::answer_stall(double seconds, std::unique_lock<std::mutex>& lock) {
  const Stall& stall = recorder_.stall();
  unasked_ += StallWatch::awake(seconds);
  if (!stall.lasts()) return;
  if (stall.number != taken_ && !stall.is_gil_held && unasked_ >= kGilHeldAfter) {
    recorder_.note_gil_held();
    say("gpuprobe: the job has stalled" + (stall.open.empty() ? "" : " in " + stall.open.back()) +
        ", and one of its threads holds the GIL.\n");
  }
  if (on_stall_.aborts && recorder_.quiet() >= stall.after + kAbortAfter) abort_process(lock);
}

void Timeline::abort_process(std::unique_lock<std::mutex>& lock) {
  const std::uint64_t number = recorder_.stall().number;
  const bool has_stacks = taken_ == number;
  const double time = recorder_.now();
  lock.unlock();
  std::string stacks, line;
  if (!has_stacks && on_stall_.dump_signal)
    stacks = os::output_of_handler(on_stall_.dump_signal, on_stall_.dump_pipe);
  if (!stacks.empty()) {
    Line(line, 'M', pid_, time) << R"(,"name":"gpuprobe_stacks","args":{"number":)" << number
                                << R"(,"text":)" << as_json(stacks) << "}";
    keep("stacks", std::exchange(line, {}));
  }
  say(stacks + "gpuprobe: aborting the stalled job.\n");
  Line(line, 'M', pid_, time) << R"(,"name":"gpuprobe_end","args":{"ending":)"
                              << R"("it was aborted, since it had stalled"})";
  stop(line.substr(0, line.size() - 2) + "\n]\n");
  wait_until_written(os::now() + kLongestLastWrite);
  std::this_thread::sleep_for(os::Seconds(0.1));  // For `say`.
  std::abort();
}

}  // namespace gpuprobe::timeline
