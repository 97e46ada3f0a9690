#include "workers/thread_pool.hpp"

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "nvml/thread_state.hpp"
#include "os/awake_clock.hpp"

namespace gpuprobe::workers {

void spin_until(double until, const std::function<bool()>& has_happened) {
  // Yielding, since the other side may be waiting for this very core.
  while (!has_happened() && os::now() < until) std::this_thread::yield();
}

WorkerStatus ThreadPool::Worker::status(double now) const {
  const double silent_for = has_work() ? now - silent_since : 0;
  const bool is_hung = silent_for >= patience(lane);
  return {silent_for, is_in_job, is_hung, is_hung ? now : hung_until};
}

ThreadPool::Worker& ThreadPool::worker(WorkerId id) {
  Worker& found = workers_[{id.gpu, id.lane}];
  found.lane = id.lane;
  return found;
}

void ThreadPool::enqueue(Worker& chosen, Task task, double now) {
  if (!chosen.has_work()) {
    chosen.silent_since = now;
    ready_.push_back(&chosen);
  }
  chosen.tasks.push_back(std::move(task));
}

bool ThreadPool::remove(WorkerId id, const Batch& batch, std::size_t job) {
  Worker& chosen = worker(id);
  const auto found = std::find_if(chosen.tasks.begin(), chosen.tasks.end(), [&](const Task& task) {
    return task.batch.get() == &batch && task.job == job;
  });
  if (found == chosen.tasks.end()) return false;
  chosen.tasks.erase(found);
  if (chosen.tasks.empty())
    ready_.erase(std::remove(ready_.begin(), ready_.end(), &chosen), ready_.end());
  return true;
}

void ThreadPool::add_threads(std::size_t count) {
  for (; count > 0 && coming_ < ready_.size(); --count) {
    if (idle_threads_.empty()) {
      try {
        os::start_thread("gpuprobe-worker", [this] { serve(); });
      } catch (const std::system_error&) {
        is_at_limit_ = true;
        return;
      }
    } else {
      idle_threads_.back()->call = IdleThread::kWork;
      idle_threads_.back()->called.notify_one();
      idle_threads_.pop_back();
    }
    is_at_limit_ = false;
    ++coming_;
  }
}

void ThreadPool::dismiss() {
  std::vector<long> leaving;
  {
    std::unique_lock lock(mutex);
    // A thread that was called in vain is about to be idle.
    for (const double until = os::now() + 0.05;
         coming_ > 0 && ready_.empty() && os::now() < until;) {
      lock.unlock();
      std::this_thread::sleep_for(os::Seconds(20e-6));
      lock.lock();
    }
    for (IdleThread* idle : std::exchange(idle_threads_, {})) {
      leaving.push_back(idle->thread_id);
      idle->call = IdleThread::kLeave;
      idle->called.notify_one();
    }
  }
  const double until = os::now() + 0.1;
  for (const long thread : leaving) {
    while (os::is_thread_alive(thread) && os::now() < until)
      std::this_thread::sleep_for(os::Seconds(20e-6));
  }
}

void ThreadPool::serve() {
  IdleThread idle;
  std::shared_ptr<Batch> last;  // Let go of only without the lock: its destructor may do anything.
  std::unique_lock lock(mutex);
  do {
    --coming_;
    work(lock, last);
  } while (await_call(lock, idle, last));
}

void ThreadPool::work(std::unique_lock<std::mutex>& lock, std::shared_ptr<Batch>& last) {
  ++working_;
  for (double now = os::now(); !ready_.empty();) {
    Worker& current = *ready_.front();
    ready_.pop_front();
    Task task = std::move(current.tasks.front());
    current.tasks.pop_front();
    current.is_in_job = true;
    progressed_at_ = now;

    lock.unlock();
    last = std::move(task.batch);
    last->run(task.job);
    lock.lock();

    const double awake_now = os::awake_now();
    current.hung_until = current.status(awake_now).hung_until;
    current.silent_since = awake_now;
    current.is_in_job = false;
    if (!current.tasks.empty()) ready_.push_back(&current);
    Batch::Job& job = last->jobs_[task.job];
    last->progressed_at_ = now = os::now();
    job.is_outstanding = false;
    if (std::exchange(job.is_awaited, false) && --last->awaited_ == 0) {
      last->done_.notify_all();
      if (last->notify_) last->notify_();
    }
  }
  --working_;
}

void ThreadPool::refuse_if_starved(std::unique_lock<std::mutex>& lock) {
  constexpr double kLongestJob = 0.05;  // A thread that is at work is worth waiting for this long.
  if (!is_at_limit_ || coming_ > 0 || ready_.empty()) return;
  if (working_ > 0 && os::now() < progressed_at_ + kLongestJob) return;
  const nvml::ThreadState::RoleScope refusing(nvml::ThreadState::Role::kRefusing);
  std::shared_ptr<Batch> last;
  work(lock, last);
  lock.unlock();
  last.reset();
  lock.lock();
}

bool ThreadPool::await_call(std::unique_lock<std::mutex>& lock, IdleThread& idle,
                            std::shared_ptr<Batch>& last) {
  const auto is_called = [&] { return idle.call != IdleThread::kNone; };
  idle.call = IdleThread::kNone;
  idle_threads_.push_back(&idle);

  lock.unlock();
  const bool expects_more = last && last->is_urgent_;
  last.reset();
  if (expects_more) spin_until(os::now() + kSpin, is_called);
  lock.lock();

  if (!idle.called.wait_until(lock, os::at(os::now() + kIdleLife), is_called)) {
    idle_threads_.erase(std::find(idle_threads_.begin(), idle_threads_.end(), &idle));
  }
  return idle.call == IdleThread::kWork;
}

}  // namespace gpuprobe::workers
