// Some facts, read by the workers.
#pragma once

#include <memory>
#include <vector>

#include "nvml/fact_table.hpp"
#include "reading/device.hpp"
#include "reading/outcomes.hpp"

namespace gpuprobe::reading {

struct FactQuery {
  const nvml::Fact& fact;
  std::shared_ptr<Device> gpu;   // Null for a fact about the driver.
  std::shared_ptr<Device> peer;  // Null unless it is about a pair.
};

class FactReadout final : public Outcomes<nvml::FactValue> {
 public:
  explicit FactReadout(std::vector<FactQuery> questions)
      : Outcomes(questions.size()), questions_(std::move(questions)) {}

  void start();

 private:
  Status read(std::size_t job, nvml::FactValue& value) override;

  const std::vector<FactQuery> questions_;
};

}  // namespace gpuprobe::reading
