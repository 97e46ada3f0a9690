// One stall, from when it is noticed.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "timeline/lines.hpp"
#include "usage/accumulator.hpp"

namespace gpuprobe::timeline {

struct Stall {
  std::uint64_t number = 0;  // The first is 1.
  double since = 0;
  double after = 0;
  double until = nvml::kNoValue;  // When the job went on.
  bool is_gil_held = false;
  std::vector<std::string> open;  // The spans' names as JSON, outermost first.
  std::vector<double> means;      // By cell, in the second half of `after`.

  bool lasts() const { return number > 0 && std::isnan(until); }

  std::string line(long pid, double time) const {
    std::string text;
    {
      Line line(text, 'M', pid, time);
      line << R"(,"name":"gpuprobe_stall","args":{"number":)" << number << R"(,"since":)" << since
           << R"(,"after":)" << after << R"(,"until":)" << until << R"(,"gil":)"
           << (is_gil_held ? "true" : "false") << R"(,"open":[)";
      for (std::size_t i = 0; i < open.size(); ++i) line << (i ? "," : "") << open[i];
      line << R"(],"means":[)";
      for (std::size_t i = 0; i < means.size(); ++i) line << (i ? "," : "") << means[i];
      line << "]}";
    }
    return text;
  }
};

}  // namespace gpuprobe::timeline
