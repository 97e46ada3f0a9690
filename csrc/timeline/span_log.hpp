// The beginnings and ends of spans. Each thread notes its own, and the timelines collect them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace gpuprobe::timeline {

// A trainer's callback owns its spans and its timeline, which leaves out other owners'. 0 is
// nobody.
using Owner = std::uint16_t;
using NameId = std::uint16_t;
constexpr NameId kOther = 0;  // Stands for every name beyond the limit.
constexpr std::size_t kMostNames = 1000;

struct SpanEvent {
  static constexpr NameId kEnd = 0xffff;
  static constexpr NameId kGcStart = 0xfffe, kGcStop = 0xfffd;  // Of no span.

  double time;
  const void* span;  // These two are only compared.
  const void* task;
  NameId name;  // Or one of those.
  Owner owner;
  std::uint32_t thread;
};

class SpanReader {
 public:
  // Called under the log's lock, with all that has happened up to `now`, in order.
  virtual void on_spans(const std::vector<SpanEvent>& events, double now) = 0;

 protected:
  ~SpanReader() = default;
};

// There is one in each process: os::per_process<SpanLog>().
class SpanLog {
 public:
  bool has_readers() const { return has_readers_.load(std::memory_order_relaxed); }
  // A thread whose buffer is full collects by itself, so memory is bounded and nothing is lost.
  void note(const void* span, const void* task, NameId name, Owner owner = 0);
  // `json` is the name as a JSON string.
  NameId add_name(const std::string& json);

  // Guards what follows, and the readers' own state. Nobody holds it while waiting for the driver,
  // a file or the GIL.
  std::mutex mutex;
  std::condition_variable crowded;  // Some thread's buffer is filling up.

  void collect();
  // The first reader starts with no names.
  void add(SpanReader& reader);
  void remove(SpanReader& reader);
  const std::vector<std::string>& names() const { return names_; }

 private:
  struct Buffer {
    std::mutex mutex;
    std::vector<SpanEvent> events;
    std::uint32_t thread = 0;
    const SpanLog* log = nullptr;  // In a forked child, the parent's.
  };

  std::atomic<bool> has_readers_{false};
  std::vector<SpanReader*> readers_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::uint32_t threads_ = 0;
  std::vector<SpanEvent> collected_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, NameId> ids_;
};

}  // namespace gpuprobe::timeline
