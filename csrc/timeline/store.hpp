// The lines that a timeline keeps, within its bounds, and those that its file still lacks.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <utility>

namespace gpuprobe::timeline {

class Store {
 public:
  Store(std::size_t most_detail, bool has_file) : most_detail_(most_detail), has_file_(has_file) {}

  // The oldest of these are dropped. The file may get the same in other words.
  void add_detail(double time, const std::string& line, const std::string& for_file) {
    if (detail_.empty() || detail_.back().lines.size() >= most_detail_ / kChunks) {
      if (detail_.size() == kChunks) {
        dropped_until_ = std::max(dropped_until_, detail_.front().until);
        detail_.pop_front();
      }
      detail_.emplace_back().lines.reserve(most_detail_ / kChunks + line.size());
    }
    detail_.back().lines += line;
    detail_.back().until = std::max(detail_.back().until, time);
    add_to_file(for_file);
  }

  // Of a storm, the first and the last are kept.
  void add_event(const std::string& line) {
    if (events_.size() == kMostEvents) {
      events_.erase(events_.begin() + kMostEvents / 2);
      ++dropped_events_;
    }
    add_to_file(events_.emplace_back(line));
  }

  // Only the last of each key is kept.
  void keep(const std::string& key, const std::string& line) { add_to_file(kept_[key] = line); }

  void add_to_file(const std::string& line) {
    is_file_behind_ = is_file_behind_ || unwritten_.size() > most_detail_;
    if (has_file_ && !is_file_behind_) unwritten_ += line;
  }

  void append_events(std::string& text) const {
    for (const std::string& line : events_) text += line;
    for (const auto& [key, line] : kept_) text += line;
  }
  void append_detail(std::string& text) const {
    text.reserve(text.size() + detail_.size() * (most_detail_ / kChunks) + (1 << 20));
    for (const Chunk& chunk : detail_) text += chunk.lines;
  }

  // Whether lines were left out for a file that did not keep up, so that it has to be written anew.
  bool is_file_behind() const { return is_file_behind_; }
  std::string take_unwritten() {
    is_file_behind_ = false;
    return std::exchange(unwritten_, {});
  }
  std::size_t dropped_events() const { return dropped_events_; }
  // The time of the latest detail that was dropped, or 0.
  double dropped_until() const { return dropped_until_; }

 private:
  struct Chunk {
    std::string lines;
    double until = 0;
  };
  static constexpr std::size_t kChunks = 64;
  static constexpr std::size_t kMostEvents = 1000;

  const std::size_t most_detail_;
  const bool has_file_;
  std::deque<Chunk> detail_;
  double dropped_until_ = 0;
  std::deque<std::string> events_;
  std::map<std::string, std::string> kept_;
  std::size_t dropped_events_ = 0;
  std::string unwritten_;
  bool is_file_behind_ = false;
};

}  // namespace gpuprobe::timeline
