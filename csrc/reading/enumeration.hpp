// Lists the GPUs through their workers, so that one which hangs holds up no other.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nvml/inventory.hpp"
#include "nvml/session.hpp"
#include "os/awake_clock.hpp"
#include "workers/worker.hpp"

namespace gpuprobe::reading {

struct Listing {
  nvml::Status status = nvml::kSilent;  // Of starting NVML and counting the GPUs.
  std::string driver_version;
  nvml::Status driver_version_status = nvml::kSilent;
  // A sick GPU keeps its place, with its status: nvml::kSilent if it has not answered.
  std::vector<nvml::GpuEntry> gpus;
  // False if a GPU was left behind that may only be slow to wake.
  bool is_final = true;
};

// Changes whenever an earlier Listing may be out of date: with the session, or when a GPU that was
// listed as silent answers.
std::uint64_t listing_epoch();

// One caller's attempt at a Listing. It is not for several threads at once.
class Enumeration {
 public:
  // It stops waiting for a GPU after `seconds`, or once it has found all of `uuids`.
  Enumeration(std::vector<std::string> uuids, double seconds);
  ~Enumeration();
  Enumeration(const Enumeration&) = delete;
  Enumeration& operator=(const Enumeration&) = delete;

  // Whether there is nothing left to wait for by the time `until`.
  bool wait(double until);
  Listing collect();
  // What listing_epoch() was when it began.
  std::uint64_t epoch() const { return epoch_; }

  // All of the above, for a caller with no deadline.
  static Listing take(std::vector<std::string> uuids);

  // Whether this GPU was listed as silent, and has not answered since. A call to it would hang.
  static bool is_waiting_for(unsigned index);
  // What an enumeration of this generation last found at that index, if it found no fault.
  static std::optional<nvml::GpuEntry> last_listed(unsigned index, nvml::Generation generation);

 private:
  class CountJob;
  class DescribeJobs;

  bool is_over() const;
  bool is_given_up(unsigned index) const;

  const std::vector<std::string> uuids_;
  const double seconds_;
  const std::uint64_t epoch_ = listing_epoch();
  const double began_at_ = os::awake_now();
  const bool was_open_ = nvml::session::state & nvml::session::kOpen;
  const std::shared_ptr<CountJob> count_job_;
  std::shared_ptr<DescribeJobs> describe_jobs_;
};

}  // namespace gpuprobe::reading
