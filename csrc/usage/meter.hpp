// The energy of one block of time, as a function of a GPU's power history.
//
// It goes by the readings that are of the block alone, since a load tends to change where a block
// begins. Each whole second is brought to the sensor's mean of it, and the whole to the counter.
#pragma once

#include <array>
#include <optional>

#include "reading/power_history.hpp"

namespace gpuprobe::usage {

// Of one block, or of several. gpuprobe/_usage/sums.py has the same fields, and judges them.
struct Energy {
  double joules = 0;
  double seconds = 0;  // For which the power was known.
  double peak_watts = nvml::kNoValue;
  double limit = nvml::kNoValue;
  double uncertain = 0;  // Joules that may be of another time, since the sensors step.
  double counted = 0;    // The seconds of the blocks whose joules the counter bears out.
  double disputed = 0;   // The seconds of those where it does not, and what each says of them:
  double by_counter = 0;
  double by_power = 0;

  Energy& operator+=(const Energy& other);
  std::array<double, 9> fields() const {
    return {joules, seconds, peak_watts, limit, uncertain, counted, disputed, by_counter, by_power};
  }
};

class Meter {
  using History = reading::PowerHistory;

 public:
  // A reading of the counter still counts `reach` seconds outside the block.
  explicit Meter(double began_at, double reach = 0)
      : began_at_(began_at), reach_(reach), corrected_until_(began_at) {}

  // Takes in the entries up to then. A long block needs this before the history forgets them.
  void follow(const History& history, double until);
  Energy used(const History& history, double until) const;

 private:
  // A reading of the counter, and what the power had come to by then.
  struct Count {
    double time;
    double counter;
    unsigned faults;
    double joules;  // The history's.
    double watts;
    double excess;
    double missed;
    double uncorrected;  // Seconds that `missed` lacks, since no whole one had passed yet.
  };

  void take_in(const History& history, double until);
  void take(const History::Entry& entry);
  void take_count(const History::Entry& entry);
  double missed_watts(const History::Entry& entry) const;
  double missed_until(const History::Entry& entry) const;
  double uncertainty(const History::Entry& end) const;
  void compare_with_counter(const Count& first, const History::Entry& end, Energy& energy) const;

  double began_at_;
  double reach_;
  bool has_start_ = false;
  History::Entry start_{};
  std::uint64_t next_ = 0;

  // The first reading that is of the block alone stands for the time before it too.
  double first_at_ = os::kNever;
  double first_watts_ = 0;
  double offset_ = 0;  // From the history's joules to the block's.
  double least_watts_ = nvml::kNoValue;
  double peak_watts_ = nvml::kNoValue;
  double variation_ = 0;
  double last_watts_ = 0;
  bool has_lagged_ = false;  // The two powers have differed, as those of real sensors do.
  double most_excess_ = 0;   // The counter's, in either direction.

  double corrected_until_;
  double missed_ = 0;  // Joules, until then.
  double first_missed_watts_ = nvml::kNoValue;
  double usual_missed_ = 0;  // The history's usual joules less its others, then.

  std::optional<Count> first_count_;
  Count last_count_{};
};

}  // namespace gpuprobe::usage
