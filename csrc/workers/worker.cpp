#include "workers/worker.hpp"

#include <algorithm>

#include "os/awake_clock.hpp"
#include "workers/thread_pool.hpp"

namespace gpuprobe::workers {
namespace {

// After this long without a job ending, more threads are called in.
constexpr double kStall = 500e-6;
constexpr std::size_t kAllThreads = ~std::size_t{0};

}  // namespace

WorkerStatus status_of(WorkerId worker) {
  ThreadPool& pool = os::per_process<ThreadPool>();
  const std::lock_guard lock(pool.mutex);
  return pool.worker(worker).status(os::awake_now());
}

bool is_any_worker_busy() {
  ThreadPool& pool = os::per_process<ThreadPool>();
  const std::lock_guard lock(pool.mutex);
  return pool.has_work();
}

void dismiss_idle_threads() { os::per_process<ThreadPool>().dismiss(); }

Batch::Batch(std::size_t jobs) : pool_(os::per_process<ThreadPool>()), jobs_(jobs) {}

void Batch::post(const std::vector<Order>& orders) {
  if (origin_.is_inherited() || orders.empty()) return;
  const std::shared_ptr<Batch> self = shared_from_this();
  // The jobs that should be quick share a thread. Any other is expected to take a while.
  std::size_t lengthy = 0;
  std::unique_lock lock(pool_.mutex);
  const double now = os::awake_now();
  for (const Order& order : orders) {
    ThreadPool::Worker& worker = pool_.worker(order.worker);
    if (skips_hung_ && worker.status(now).is_hung) continue;
    Job& job = jobs_[order.job];
    job.worker = order.worker;
    job.is_awaited = order.is_awaited;
    job.is_outstanding = true;
    awaited_ += order.is_awaited;
    lengthy += !order.is_awaited || order.worker.lane == Lane::kSlow;
    pool_.enqueue(worker, {self, order.job}, now);
  }
  progressed_at_ = os::now();
  pool_.add_threads(lengthy + (lengthy < orders.size()));
  pool_.refuse_if_starved(lock);
}

bool Batch::wait(double until) { return wait(until, os::kNever); }

bool Batch::wait(double until, double quiet) {
  if (origin_.is_inherited()) return awaited_ == 0;
  // Only while the jobs keep ending, so a driver that is slow or hung costs one spin.
  while (is_urgent_ && awaited_ != 0 && os::now() < std::min(until, progressed_at_ + kSpin)) {
    spin_until(std::min(until, progressed_at_ + kSpin), [&] { return awaited_ == 0; });
  }
  if (awaited_ == 0) return true;

  std::unique_lock lock(pool_.mutex);
  while (awaited_ != 0) {
    const double now = os::now();
    const double limit = std::min(until, progressed_at_ + quiet);
    const bool has_stalled = now >= progressed_at_ + kStall;
    if (has_stalled) pool_.double_threads();
    pool_.refuse_if_starved(lock);
    if (awaited_ == 0) break;
    if (now >= limit) return false;
    const double check = (has_stalled ? now : progressed_at_.load()) + kStall;
    done_.wait_until(lock, os::at(pool_.has_waiting_workers() ? std::min(limit, check) : limit));
  }
  return true;
}

void Batch::on_done(std::function<void()> notify) {
  if (origin_.is_inherited()) return;
  std::unique_lock lock(pool_.mutex);
  notify_ = std::move(notify);
  if (awaited_ == 0) return notify_();
  pool_.add_threads(kAllThreads);
  pool_.refuse_if_starved(lock);
}

void Batch::stop_awaiting() {
  if (origin_.is_inherited() || awaited_ == 0) return;
  const std::lock_guard lock(pool_.mutex);
  for (Job& job : jobs_) job.is_awaited = false;
  awaited_ = 0;
  pool_.add_threads(kAllThreads);
}

void Batch::withdraw() {
  const auto is_out = [](const Job& job) { return job.is_outstanding.load(); };
  if (origin_.is_inherited() || std::none_of(jobs_.begin(), jobs_.end(), is_out)) return;
  const std::lock_guard lock(pool_.mutex);
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    Job& job = jobs_[i];
    job.is_awaited = false;
    if (!job.is_outstanding || (stays_if_alone_ && pool_.worker(job.worker).tasks.size() == 1))
      continue;
    if (pool_.remove(job.worker, *this, i)) job.is_outstanding = false;
  }
  awaited_ = 0;
  pool_.add_threads(kAllThreads);  // Other callers' jobs may be behind one of ours that hangs.
}

}  // namespace gpuprobe::workers
