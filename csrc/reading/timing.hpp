// Measures how long each of the driver's functions takes, for `gpuprobe capture`.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "reading/plan.hpp"

namespace gpuprobe::reading {

class Timing final : public workers::Batch {
 public:
  using Durations = std::map<std::string, std::vector<double>>;  // By function, in seconds.

  // Reads the whole catalog, the facts and the processes of `device`, `rounds` times. With no
  // device it shuts NVML down and starts it again instead.
  Timing(std::shared_ptr<Device> device, unsigned rounds);

  void start();
  // Of the calls that succeeded. It is empty until they have all ended.
  Durations collect() const;

 private:
  void run(std::size_t job) override;
  void time_device();
  void time_session();

  const std::shared_ptr<Device> device_;
  const unsigned rounds_;
  Durations durations_;
  std::atomic<bool> is_answered_{false};
};

}  // namespace gpuprobe::reading
