// A running timeline's two threads. Neither needs the GIL, which a hung job may hold. One collects,
// and the other writes the file, so that a file system that hangs costs only the file.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>

#include "os/appended_file.hpp"
#include "os/fork.hpp"
#include "timeline/recorder.hpp"

namespace gpuprobe::timeline {

struct OnStall {
  bool aborts = false;
  // faulthandler writes Python's stacks to that pipe when it gets that signal. 0 is none.
  int dump_signal = 0;
  int dump_pipe = -1;
};

// In a forked child it must be left alone.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  Timeline(const Settings& settings, std::unique_ptr<GpuFeed> feed, OnStall on_stall);

  void start();
  void stop(const std::string& last_line);
  bool wait_until_written(double until);
  // For a process that is exiting. Python cannot learn its status, which is added to the ending.
  void add_exit_status();

  // Whole lines of Python's: one for the detail, and one that replaces the last of its key.
  void draw(double time, const std::string& line);
  void keep(const std::string& key, const std::string& line);

  // The number of a stall that it has not given yet, or 0. Calling it shows that the GIL is free.
  std::uint64_t take_stall();

  std::string text(bool with_detail);
  // The errno of the first write that failed, or 0.
  int file_error() const { return file_error_; }
  // Whether the file had all of it when it stopped.
  bool is_file_whole() const { return is_file_whole_; }
  bool is_inherited() const { return origin_.is_inherited(); }

 private:
  void keep_collecting();
  void keep_writing();
  void answer_stall(double seconds, std::unique_lock<std::mutex>& lock);
  [[noreturn]] void abort_process(std::unique_lock<std::mutex>& lock);

  const os::Origin origin_;
  const long pid_;
  const OnStall on_stall_;
  const bool has_file_;
  const std::size_t most_detail_;
  os::AppendedFile file_;  // The writing thread's, until the file is whole.
  SpanLog& log_ = os::per_process<SpanLog>();
  std::atomic<int> file_error_{0};
  std::atomic<bool> is_file_whole_{false};

  // The log's lock guards these.
  Recorder recorder_;
  std::condition_variable changed_;
  bool is_running_ = false;
  bool is_writing_ = false;
  std::uint64_t taken_ = 0;
  double unasked_ = 0;  // Seconds since take_stall().
};

}  // namespace gpuprobe::timeline
