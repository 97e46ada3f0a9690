// The process lists of some devices, read by their workers.
#pragma once

#include <string>
#include <vector>

#include "nvml/processes.hpp"
#include "reading/device.hpp"
#include "reading/outcomes.hpp"

namespace gpuprobe::reading {

struct NamedProcess : nvml::Process {
  std::optional<std::string> command;
};

class ProcessReadout final : public Outcomes<std::vector<NamedProcess>> {
 public:
  explicit ProcessReadout(Devices devices)
      : Outcomes(devices.size()), devices_(std::move(devices)) {}

  void start();

 private:
  Status read(std::size_t job, std::vector<NamedProcess>& named) override;

  const Devices devices_;
};

}  // namespace gpuprobe::reading
