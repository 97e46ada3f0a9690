#include "reading/enumeration.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "nvml/facts.hpp"

namespace gpuprobe::reading {
namespace {

// A silent GPU is still waited for while another woke this recently: they take up to 3 s each, and
// may queue on a lock.
constexpr double kLongestWake = 4;
// Some drivers wake every GPU when NVML starts.
constexpr double kLongestStart = 30;
// A call that takes longer than this was not simply an answer from a GPU that is awake.
constexpr double kMoment = 0.05;

std::atomic<std::uint64_t> late_answers{0};
std::atomic<double> last_wake{-os::kNever};

struct ListedGpus {
  std::mutex mutex;  // Also guards each enumeration's entries. Nothing else is locked under it.
  std::set<unsigned> listed_as_silent;
  std::map<unsigned, std::pair<nvml::Generation, nvml::GpuEntry>> last_listed;
};

workers::WorkerId lister_of(std::uint64_t gpu) { return {gpu, workers::Lane::kListing}; }

}  // namespace

std::uint64_t listing_epoch() {
  return nvml::session::generation() + late_answers.load(std::memory_order_acquire);
}

class Enumeration::CountJob final : public workers::Batch {
 public:
  CountJob() : workers::Batch(1) {}

  Listing listing;
  unsigned count = 0;

 private:
  void run(std::size_t) override {
    listing.status = nvml::Lease().run([&](const nvml::Lease& lease) {
      const nvml::Library& nvml = lease.library();
      for (int tries = 2; tries > 0 && !nvml::ok(listing.driver_version_status); --tries) {
        listing.driver_version_status =
            nvml::read_text(listing.driver_version, nvml.nvmlSystemGetDriverVersion);
      }
      return nvml::count_gpus(nvml, count);
    });
  }
};

class Enumeration::DescribeJobs final : public workers::Batch {
 public:
  explicit DescribeJobs(unsigned count) : workers::Batch(count), entries(count) {
    stays_if_alone_ = true;
  }

  std::vector<std::optional<nvml::GpuEntry>> entries;

 private:
  void run(std::size_t job) override {
    const double asked_at = os::awake_now();
    const auto note_wake = [&] {
      if (os::awake_now() - asked_at > kMoment) last_wake = os::awake_now();
    };
    nvml::GpuEntry gpu;
    gpu.index = static_cast<unsigned>(job);
    nvml::Generation generation = 0;
    gpu.status = nvml::Lease().run([&](const nvml::Lease& lease) {
      generation = lease.generation();
      gpu = nvml::describe_gpu(lease.library(), gpu.index, note_wake);
      return gpu.status;
    });
    note_wake();

    ListedGpus& listed = os::per_process<ListedGpus>();
    const std::lock_guard lock(listed.mutex);
    late_answers += listed.listed_as_silent.erase(gpu.index);
    listed.last_listed[gpu.index] = {generation, gpu};
    entries[job] = std::move(gpu);
  }
};

Enumeration::Enumeration(std::vector<std::string> uuids, double seconds)
    : uuids_(std::move(uuids)), seconds_(seconds), count_job_(std::make_shared<CountJob>()) {
  count_job_->post({{0, lister_of(workers::kWholeDriver)}});
}

Enumeration::~Enumeration() {
  count_job_->withdraw();
  if (describe_jobs_) describe_jobs_->withdraw();
}

bool Enumeration::wait(double until) {
  if (!describe_jobs_) {
    const double now = os::awake_now();
    const double since =
        std::min(began_at_, now - workers::status_of(lister_of(workers::kWholeDriver)).silent_for);
    const double allowed = was_open_ ? workers::patience(workers::Lane::kListing) : kLongestStart;
    const double limit = std::max(since + allowed, last_wake + kLongestWake);
    if (!count_job_->wait(std::min(until, os::now() + limit - now)))
      return os::awake_now() >= limit;
    if (!nvml::ok(count_job_->listing.status)) return true;
    describe_jobs_ = std::make_shared<DescribeJobs>(count_job_->count);
    std::vector<workers::Batch::Order> orders;
    orders.reserve(count_job_->count);
    for (unsigned i = 0; i < count_job_->count; ++i) orders.push_back({i, lister_of(i)});
    describe_jobs_->post(orders);
  }
  while (!describe_jobs_->wait(std::min(until, os::now() + 0.002)) && !is_over()) {
    if (os::now() >= until) return false;
  }
  return true;
}

bool Enumeration::is_given_up(unsigned index) const {
  return workers::status_of(lister_of(index)).is_hung &&
         os::awake_now() >= last_wake + kLongestWake;
}

bool Enumeration::is_over() const {
  const double now = os::awake_now();
  std::size_t found = 0;
  std::vector<unsigned> unanswered;
  {
    const std::lock_guard lock(os::per_process<ListedGpus>().mutex);
    for (unsigned i = 0; i < describe_jobs_->entries.size(); ++i) {
      const std::optional<nvml::GpuEntry>& gpu = describe_jobs_->entries[i];
      if (!gpu) {
        unanswered.push_back(i);
        continue;
      }
      const auto count = [&](const nvml::Entry& entry) {
        found += static_cast<std::size_t>(std::count(uuids_.begin(), uuids_.end(), entry.uuid));
      };
      count(*gpu);
      std::for_each(gpu->slices.begin(), gpu->slices.end(), count);
    }
  }
  const bool has_enough =
      (!uuids_.empty() && found >= uuids_.size()) || now >= began_at_ + seconds_;
  return std::all_of(unanswered.begin(), unanswered.end(), [&](unsigned index) {
    const workers::WorkerStatus worker = workers::status_of(lister_of(index));
    const double busy_for = worker.is_in_job ? worker.silent_for : 0;
    return (has_enough && busy_for >= kMoment) || busy_for >= std::max(seconds_, kMoment) ||
           is_given_up(index);
  });
}

Listing Enumeration::collect() {
  if (count_job_->is_outstanding(0)) return {};
  Listing listing = count_job_->listing;
  if (!nvml::ok(listing.status)) return listing;
  if (!describe_jobs_) return {};
  {
    ListedGpus& listed = os::per_process<ListedGpus>();
    const std::lock_guard lock(listed.mutex);
    for (unsigned i = 0; i < describe_jobs_->entries.size(); ++i) {
      nvml::GpuEntry& gpu =
          listing.gpus.emplace_back(describe_jobs_->entries[i].value_or(nvml::GpuEntry()));
      if (describe_jobs_->entries[i]) continue;
      gpu.index = i;
      gpu.status = nvml::kSilent;
      listed.listed_as_silent.insert(i);
    }
  }
  for (const nvml::GpuEntry& gpu : listing.gpus) {
    if (gpu.status == nvml::kNoThread) listing.status = gpu.status;
    if (gpu.status == nvml::kSilent && !is_given_up(gpu.index)) listing.is_final = false;
  }
  return listing;
}

Listing Enumeration::take(std::vector<std::string> uuids) {
  Enumeration enumeration(std::move(uuids), os::kNever);
  enumeration.wait(os::kNever);
  Listing listing = enumeration.collect();
  workers::dismiss_idle_threads();
  return listing;
}

std::optional<nvml::GpuEntry> Enumeration::last_listed(unsigned index,
                                                       nvml::Generation generation) {
  ListedGpus& listed = os::per_process<ListedGpus>();
  const std::lock_guard lock(listed.mutex);
  const auto found = listed.last_listed.find(index);
  if (found == listed.last_listed.end()) return std::nullopt;
  const auto& [listed_in, gpu] = found->second;
  return listed_in == generation && nvml::ok(gpu.status) ? std::optional(gpu) : std::nullopt;
}

bool Enumeration::is_waiting_for(unsigned index) {
  ListedGpus& listed = os::per_process<ListedGpus>();
  const std::lock_guard lock(listed.mutex);
  return listed.listed_as_silent.count(index) != 0;
}

}  // namespace gpuprobe::reading
