// Workers make driver calls for callers that must not hang with them.
//
// Each GPU has a worker, which does one job at a time in each of its lanes. So a GPU that hangs
// holds one thread for each lane in use, however often it is asked. A worker borrows its thread
// only while it has a job. The driver serves calls one by one anyway, so a single thread goes from
// GPU to GPU, and more are called in only when it stalls.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "os/clock.hpp"
#include "os/fork.hpp"

namespace gpuprobe::workers {

enum class Lane {
  kQuick,    // Plain calls, of microseconds or a few milliseconds.
  kSlow,     // Process lists, GPM and PCIe counters.
  kListing,  // Waking and identifying a GPU, which a job in another lane may wait for.
};

// A worker that has had work for this many seconds, and has finished none, is hung.
constexpr double patience(Lane lane) {
  return lane == Lane::kQuick ? 0.5 : lane == Lane::kSlow ? 3 : 9;
}

// Seconds for which an idle thread waits for more work.
constexpr double kIdleLife = 2;

struct WorkerId {
  std::uint64_t gpu;
  Lane lane;
};
// In place of a GPU, for the calls that are about none.
constexpr std::uint64_t kWholeDriver = ~std::uint64_t{0};

// What a worker says of itself. Times are on the clock of os::awake_now().
struct WorkerStatus {
  double silent_for;  // Seconds since it was given work or finished a job; 0 while it has none.
  bool is_in_job;     // If not, it has no work or waits for a thread.
  bool is_hung;
  double hung_until;  // When it was last hung: now, if it still is.
};
WorkerStatus status_of(WorkerId worker);

bool is_any_worker_busy();

// Ends the threads that have no job, and waits until the kernel has stopped counting them.
void dismiss_idle_threads();

class ThreadPool;

// Some jobs that one caller posts and waits for. The workers share its ownership, so the caller can
// walk away from a job that hangs. In a forked child it does nothing.
class Batch : public std::enable_shared_from_this<Batch> {
 public:
  struct Order {
    std::size_t job;
    WorkerId worker;
    bool is_awaited = true;
  };

  explicit Batch(std::size_t jobs);
  virtual ~Batch() = default;

  // A job can be posted again once it is no longer outstanding.
  void post(const std::vector<Order>& orders);

  // Whether the awaited jobs are done by the time `until`. Unless a caller is in here, or has given
  // on_done(), a job that hangs can hold up the batch's others.
  bool wait(double until);
  // The same, but it also gives up once no job has ended for `quiet` seconds.
  bool wait(double until, double quiet);
  // Has a worker call `notify` when the awaited jobs are done. It must be quick.
  void on_done(std::function<void()> notify);

  // The outstanding jobs go on, but wait() no longer waits for them.
  void stop_awaiting();
  // Takes back the jobs that have not begun, so that a hung worker's queue does not grow.
  void withdraw();

  bool is_outstanding(std::size_t job) const { return jobs_[job].is_outstanding.load(); }
  // When a job was last posted or ended.
  double progressed_at() const { return progressed_at_.load(); }

 protected:
  // On a worker's thread, with no lock held.
  virtual void run(std::size_t job) = 0;

  // For a caller that tends to ask again at once: both sides spin a moment before they sleep.
  bool is_urgent_ = false;
  // For a caller that would rather have no answer than wait for a worker that is already hung.
  bool skips_hung_ = false;
  // For jobs that notice a recovery: withdraw() leaves one that is alone in its worker's queue.
  bool stays_if_alone_ = false;

 private:
  friend class ThreadPool;

  struct Job {
    std::atomic<bool> is_outstanding{false};
    WorkerId worker{};
    bool is_awaited = false;
  };

  const os::Origin origin_;
  ThreadPool& pool_;
  // These change only under the pool's lock.
  std::vector<Job> jobs_;
  std::atomic<std::size_t> awaited_{0};
  std::atomic<double> progressed_at_{0};
  std::function<void()> notify_;
  std::condition_variable done_;
};

}  // namespace gpuprobe::workers
