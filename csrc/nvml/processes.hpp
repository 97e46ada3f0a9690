// Who is using a device.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "nvml/target.hpp"

namespace gpuprobe::nvml {

struct Process {
  enum Kind { kCompute, kGraphics, kMpsClient };

  unsigned pid;
  std::optional<unsigned long long> used_memory;
  Kind kind;  // The first list that has it.
};

// Compute, graphics and MPS processes, each once.
GPUPROBE_APART Status read_processes(const Target& target, std::vector<Process>& processes);

// The size of the records that this library's _v3 list functions write, which is not always what
// their name promises.
std::size_t v3_record_size(const Library& nvml);

// Reads one list, for the core and for the drop-in. `list(&count, records)` is the driver's
// function. A `capacity` of 0 asks for the count first, as pynvml does.
Status read_process_list(const std::function<Status(unsigned*, void*)>& list,
                         std::size_t record_size, unsigned capacity,
                         std::vector<nvmlProcessInfo_t>& records);

}  // namespace gpuprobe::nvml
