// The workers' queues, and the threads that they borrow. Only this folder uses it.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "workers/worker.hpp"

namespace gpuprobe::workers {

// How long either side of a hand-over spins. Waking a sleeping thread takes tens of microseconds.
constexpr double kSpin = 100e-6;
void spin_until(double until, const std::function<bool()>& has_happened);

class ThreadPool {
 public:
  struct Task {
    std::shared_ptr<Batch> batch;
    std::size_t job;
  };
  struct Worker {
    Lane lane{};
    std::deque<Task> tasks;
    bool is_in_job = false;
    // Both are on the clock of os::awake_now(), as `now` is below.
    double silent_since = 0;
    double hung_until = -os::kNever;

    bool has_work() const { return is_in_job || !tasks.empty(); }
    WorkerStatus status(double now) const;
  };

  // Guards all of the pool, and each batch's jobs. It is held across no driver call, and only
  // the clock is locked under it. The caller of each method but dismiss() holds it.
  std::mutex mutex;

  Worker& worker(WorkerId id);
  void enqueue(Worker& worker, Task task, double now);
  // Whether the task was still in the queue.
  bool remove(WorkerId id, const Batch& batch, std::size_t job);

  // Calls in up to `count` threads, but no more than there are workers waiting for one.
  void add_threads(std::size_t count);
  // Doubles the threads at work, unless one is still on its way: then it is the host that is slow.
  void double_threads() { add_threads(coming_ > 0 ? 0 : std::max<std::size_t>(1, working_)); }
  // If no thread can be had for the waiting jobs, the caller ends them with nvml::kNoThread. It
  // lets go of the lock meanwhile.
  void refuse_if_starved(std::unique_lock<std::mutex>& lock);
  bool has_waiting_workers() const { return !ready_.empty(); }
  bool has_work() const { return has_waiting_workers() || working_ > 0; }

  void dismiss();

 private:
  // An idle thread. It lives on that thread's stack.
  struct IdleThread {
    enum Call { kNone, kWork, kLeave };
    std::atomic<Call> call{kNone};
    std::condition_variable called;
    long thread_id = os::this_thread_id();
  };

  void serve();
  void work(std::unique_lock<std::mutex>& lock, std::shared_ptr<Batch>& last);
  bool await_call(std::unique_lock<std::mutex>& lock, IdleThread& idle,
                  std::shared_ptr<Batch>& last);

  std::map<std::pair<std::uint64_t, Lane>, Worker> workers_;
  std::deque<Worker*> ready_;  // They have a task and no thread.
  // The newest is called first, so that spare ones run out their time.
  std::vector<IdleThread*> idle_threads_;
  std::size_t coming_ = 0;  // Threads that were called, and have not yet looked for work.
  std::size_t working_ = 0;
  bool is_at_limit_ = false;  // The last thread that was asked for could not be started.
  double progressed_at_ = 0;  // When a job last began.
};

}  // namespace gpuprobe::workers
