// A stretch of a sampler's life, which reads afresh at both ends. It sums up the answers as they
// come, and so does not depend on what the ring still holds.
#pragma once

#include <memory>
#include <vector>

#include "usage/accumulator.hpp"
#include "usage/ends.hpp"

namespace gpuprobe::usage {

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
  // Nothing for an energy counter that was not read at both ends.
  std::optional<Tally> tally(std::size_t metric, std::size_t device) const;
  Energy energy(std::size_t device) const { return accumulator_.energy(0, device); }
  const Trouble& trouble(std::size_t device) const { return troubles_[device]; }
  double seconds() const { return ending_at_ - opened_at_; }

 private:
  // How a cell came by its values at the two ends.
  struct CellEnds {
    bool is_fresh = false;
    bool has_first = false;
    bool was_skipped = false;  // The counter, at one of them.
  };

  std::shared_ptr<Ends> read_end(double longest_uncounted, double seconds) const;
  void take_ends(const Ends& ends, double time);
  void let_go();
  void on_answer(const sampling::Answer& answer) override;
  void note(std::size_t device, nvml::Status status, double time);
  std::size_t place_of(reading::MetricId id) const;
  std::size_t at(std::size_t metric, std::size_t device) const {
    return device * metrics_.size() + metric;
  }

  const std::shared_ptr<sampling::Sampler> sampler_;
  const std::vector<std::size_t> columns_;
  const std::shared_ptr<const reading::Plan> ends_;
  const Counting counting_;
  const reading::Devices devices_;
  const std::vector<reading::MetricId> metrics_;
  Accumulator accumulator_;
  std::vector<CellEnds> cells_;
  std::vector<Trouble> troubles_;
  bool is_holding_ = true;
  double opened_at_ = 0;
  double settled_at_ = 0;
  double ending_at_ = os::kNever;
  bool has_stopped_ = false;
};

}  // namespace gpuprobe::usage
