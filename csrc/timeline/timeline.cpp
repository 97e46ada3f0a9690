#include "timeline/timeline.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace gpuprobe::timeline {
namespace {

// Seconds. A retry writes the whole file, which is not to keep filling a disk that the job needs.
constexpr double kCollectEvery = 0.05, kWriteEvery = 0.2, kRetryEvery = 30;
// A job that clears its folder is about to make it again, and would fail if we did so first.
constexpr double kFolderAfter = 2;

struct AwaitingStatus {
  std::vector<std::shared_ptr<Timeline>> timelines;
};

}  // namespace

Timeline::Timeline(const Settings& settings, std::unique_ptr<GpuFeed> feed, OnStall on_stall)
    : pid_(settings.pid),
      on_stall_(on_stall),
      has_file_(!settings.path.empty()),
      most_detail_(settings.most_detail),
      file_(settings.path),
      recorder_(log_, settings, std::move(feed)) {}

void Timeline::start() {
  const std::lock_guard lock(log_.mutex);
  os::start_thread("gpuprobe-spans", [self = shared_from_this()] { self->keep_collecting(); });
  if (has_file_)
    os::start_thread("gpuprobe-file", [self = shared_from_this()] { self->keep_writing(); });
  log_.add(recorder_);
  is_running_ = true;
  is_writing_ = has_file_;
}

void Timeline::stop(const std::string& last_line) {
  const std::lock_guard lock(log_.mutex);
  if (!std::exchange(is_running_, false)) return;
  log_.remove(recorder_);
  recorder_.end(last_line);
  changed_.notify_all();
  log_.crowded.notify_all();
}

bool Timeline::wait_until_written(double until) {
  std::unique_lock lock(log_.mutex);
  return changed_.wait_until(lock, os::at(until), [&] { return !is_writing_; });
}

void Timeline::add_exit_status() {
  if (!is_file_whole_) return;
  os::per_process<AwaitingStatus>().timelines.push_back(shared_from_this());
  os::call_at_exit([](int status, void*) {
    constexpr std::string_view kAfterEnding = "\"}}\n]\n";
    const std::string text = " with status " + std::to_string(status & 0xff).append(kAfterEnding);
    for (const auto& each : std::exchange(os::per_process<AwaitingStatus>().timelines, {}))
      each->file_.append(text, kAfterEnding.size());
  });
}

void Timeline::draw(double time, const std::string& line) {
  const std::lock_guard lock(log_.mutex);
  if (is_running_) recorder_.store().add_detail(time, line, line);
}

void Timeline::keep(const std::string& key, const std::string& line) {
  const std::lock_guard lock(log_.mutex);
  if (is_running_) recorder_.store().keep(key, line);
}

std::string Timeline::text(bool with_detail) {
  const std::lock_guard lock(log_.mutex);
  log_.collect();
  return recorder_.text(with_detail);
}

void Timeline::keep_collecting() {
  std::unique_lock lock(log_.mutex);
  for (double before = 0; is_running_;) {
    log_.collect();
    answer_stall(recorder_.now() - before, lock);
    before = recorder_.now();
    log_.crowded.wait_for(lock, os::Seconds(kCollectEvery));
  }
}

// The file is written anew, from what is still kept, each time that it has grown by as much.
void Timeline::keep_writing() {
  std::unique_lock lock(log_.mutex);
  std::size_t appended = 0, most_appended = 0;
  bool anew = true, has_no_folder = false;
  while (is_writing_) {
    log_.collect();
    const bool is_last = !is_running_;
    anew = anew || appended > most_appended || recorder_.is_file_behind();
    const std::string text = recorder_.text_for_file(anew);
    lock.unlock();
    if (has_no_folder) file_.restore_folder();
    const int error = anew ? file_.replace(text) : file_.append(text);
    lock.lock();

    if (anew) most_appended = std::max(most_detail_, text.size());
    appended = anew ? 0 : appended + text.size();
    double pause = error ? kRetryEvery : kWriteEvery;
    if (error == ENOENT && !has_no_folder) {
      has_no_folder = anew;
      pause = anew ? kFolderAfter : 0;
    } else {
      has_no_folder = error == ENOENT;
      if (!file_error_) file_error_ = error;
      is_file_whole_ = is_last && !error;
      is_writing_ = !is_last;
    }
    anew = error != 0;
    changed_.wait_for(lock, os::Seconds(pause), [&] { return !is_running_; });
  }
  changed_.notify_all();
}

}  // namespace gpuprobe::timeline
