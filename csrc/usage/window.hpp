// Sums up a stretch of a sampler's life. It does so as the answers come, and so does not depend on
// what the ring still holds.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "sampling/sampler.hpp"
#include "usage/ends.hpp"

namespace gpuprobe::usage {

// The peak of two values; for flags, the bits of both.
double highest(reading::Kind kind, double a, double b);

// One metric of one device.
struct Tally {
  double start = nvml::kNoValue;
  double end = nvml::kNoValue;
  double peak = nvml::kNoValue;  // For flags, every bit that was seen.
  double integral = 0;           // Of the value over time. Flags count as 1 while any is set.
  double seconds = 0;            // For which there was a value.
  std::map<std::uint64_t, double> seconds_by_flags;  // For flags: how long each set of them stood.
};

// Why a device's results are partial: its first fault. A sensor that it lacks is none.
struct Trouble {
  nvml::Status status = NVML_SUCCESS;
  double since = 0;  // Seconds into the window.
  bool was_silent = false;
};

class Window final : sampling::Listener {
 public:
  // How it comes by its energy.
  enum class Counting {
    kNever,
    kWhereAffordable,
    kAlways,  // The caller named the metric, so the counter is read at both ends.
  };

  // `columns` chooses among the sampler's devices. The metrics of `ends`, which need not be
  // sampled, are read afresh when it opens and closes. It takes over a hold on the sampler.
  Window(std::shared_ptr<sampling::Sampler> sampler, std::vector<std::size_t> columns,
         std::shared_ptr<const reading::Plan> ends, Counting counting);
  ~Window() { let_go(); }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  // The caller waits for each end as long as it likes, and hands it to open() or stop().
  std::shared_ptr<Ends> read_first_end() const;
  void open(const Ends& ends);
  // Time stops counting here, but a sampler's last answers are taken in until close().
  std::shared_ptr<Ends> read_last_end();
  void stop(const Ends& ends);
  void release(bool sample_first);
  void close();
  sampling::Sampler& sampler() const { return *sampler_; }

  // After close(). The metrics are the sampler's, then the other ends.
  const std::vector<reading::MetricId>& metrics() const { return metrics_; }
  std::size_t width() const { return columns_.size(); }
  const Tally& tally(std::size_t metric, std::size_t device) const {
    return lines_[at(metric, device)];
  }
  const Trouble& trouble(std::size_t device) const { return troubles_[device]; }
  const reading::Meter::Used& energy(std::size_t device) const { return energies_[device].used; }
  // The higher of its power limit and its default one; NaN if neither is known.
  double power_limit(std::size_t device) const { return energies_[device].power_limit; }
  double seconds() const { return ending_at_ - opened_at_; }

 private:
  struct Line : Tally {
    double standing = nvml::kNoValue;  // The value that holds since `counted_until`.
    double counted_until = 0;
    double left_out = 0;  // How much of `suspended_` it has allowed for.
    bool is_end = false;
  };

  struct Energy {
    reading::Meter::Mark start;
    reading::Meter::Mark end;
    std::optional<nvml::Reading> first_count;
    reading::Meter::Used used;
    double power_limit = nvml::kNoValue;
  };

  template <typename Choose>
  std::shared_ptr<Ends> read_end(Choose&& wants_counter) const;
  void sum_energy(std::size_t device, const std::optional<nvml::Reading>& last_count);
  void let_go();
  void on_answer(const sampling::Answer& answer) override;
  void take(std::size_t metric, std::size_t device, const nvml::Reading& reading, double time);
  void lose(std::size_t device, workers::Lane lane, double since);
  void note(std::size_t device, nvml::Status status, double time);
  std::size_t at(std::size_t metric, std::size_t device) const {
    return device * metrics_.size() + metric;
  }

  const std::shared_ptr<sampling::Sampler> sampler_;
  const std::vector<std::size_t> columns_;
  const std::shared_ptr<const reading::Plan> ends_;
  const Counting counting_;
  reading::Devices devices_;
  std::vector<reading::MetricId> metrics_;
  std::size_t energy_at_ = 0;                // In `metrics_`. Its line is the meter's.
  std::vector<std::size_t> places_of_ends_;  // In `metrics_`.
  std::vector<Line> lines_;
  std::vector<Trouble> troubles_;
  std::vector<Energy> energies_;
  bool is_holding_ = true;
  double opened_at_ = 0;
  double ending_at_ = 0;
  double suspended_ = 0;            // os::time_suspended(), as of the last answer or end.
  double stopped_at_ = os::kNever;  // The same, once the last end has been taken in.
};

}  // namespace gpuprobe::usage
