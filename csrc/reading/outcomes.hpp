// A batch in which each job has one result, which the caller can take before the others come.
#pragma once

#include <vector>

#include "nvml/status.hpp"
#include "workers/worker.hpp"

namespace gpuprobe::reading {

template <typename Value>
struct Outcome {
  nvml::Status status = nvml::kSilent;
  Value value{};
};

template <typename Value>
class Outcomes : public workers::Batch {
 public:
  explicit Outcomes(std::size_t jobs) : workers::Batch(jobs), outcomes_(jobs), is_answered_(jobs) {}

  Outcome<Value> outcome(std::size_t job) const {
    return is_answered_.at(job) ? outcomes_[job] : Outcome<Value>();
  }

 protected:
  virtual nvml::Status read(std::size_t job, Value& value) = 0;

 private:
  void run(std::size_t job) final {
    outcomes_[job].status = read(job, outcomes_[job].value);
    is_answered_[job] = true;
  }

  std::vector<Outcome<Value>> outcomes_;
  std::vector<std::atomic<bool>> is_answered_;
};

}  // namespace gpuprobe::reading
