// Who is using a device.
#pragma once

#include <functional>
#include <optional>
#include <string>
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

// The process's program and arguments, where the driver tells them.
std::optional<std::string> read_command(const Library& nvml, unsigned pid);
// The server only runs the work of its clients, which are listed themselves.
inline bool is_mps_server(const std::optional<std::string>& command) {
  return command && command->find("nvidia-cuda-mps") != std::string::npos;
}

// The size of the records that this library's _v3 list functions write, which is not always what
// their name promises.
std::size_t v3_record_size(const Library& nvml);

// Reads one list, for the core and for the drop-in. `list(&count, records)` is the driver's
// function. A `capacity` of 0 asks for the count first, as pynvml does.
Status read_process_list(const std::function<Status(unsigned*, void*)>& list,
                         std::size_t record_size, unsigned capacity,
                         std::vector<nvmlProcessInfo_t>& records);

}  // namespace gpuprobe::nvml
