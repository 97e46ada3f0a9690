#include "nvml/sources/ownership.hpp"

#include <algorithm>

#include "nvml/cuda.hpp"
#include "nvml/facts.hpp"
#include "nvml/processes.hpp"
#include "os/processes.hpp"

namespace gpuprobe::nvml::sources {
namespace {

// Inside a PID namespace, older drivers list the host's ids, and some later ones a size of 0.
constexpr DriverVersion kFirstWithLocalIds{535, 113};
constexpr DriverVersion kFirstWithLocalSizes{565, 0};

struct Census {
  std::vector<Process> processes;
  bool has_local_ids = true;
  bool has_true_zeros = true;
  bool omits_us = false;  // We have a CUDA context on the device, and are not listed.
};

bool is_us(const Process& process) { return os::is_this_process(process.pid); }

Status take_census(const Target& target, Census& census) {
  if (!os::is_in_host_pid_namespace()) {
    DriverVersion version;
    const Status status = read_driver_version(target.nvml, version);
    if (!ok(status) && !is_lacking(status)) return status;
    census.has_local_ids = version >= kFirstWithLocalIds;
    census.has_true_zeros = version >= kFirstWithLocalSizes;
  }
  const auto lacks_us = [&] {
    return std::none_of(census.processes.begin(), census.processes.end(), is_us);
  };
  Status status = read_processes(target, census.processes);
  std::string uuid;
  if (ok(status) && lacks_us() && ok(read_uuid(target.nvml, target.handle, uuid)) &&
      has_cuda_context(uuid)) {
    status = read_processes(target, census.processes);  // The context may be newer than the list.
    census.omits_us = lacks_us();
  }
  return status;
}

Reading tally(const Library& nvml, const Census& census, unsigned key) {
  if (!census.has_local_ids && !census.processes.empty()) return Reading::failed(kHostIds);
  if (census.omits_us) return Reading::failed(kUnlisted);
  const bool with_children = key != kOwnMemory;
  double total = 0;
  for (const Process& process : census.processes) {
    bool is_ours = is_us(process);
    if (!is_ours && with_children) {
      if (!os::can_see_parents()) return Reading::failed(kParentsHidden);
      is_ours = os::is_descendant(process.pid);
    }
    if (key == kOtherProcesses) {
      total += !is_ours && process.kind != Process::kGraphics &&
               !is_mps_server(read_command(nvml, process.pid));
    } else if (is_ours) {
      if (!process.used_memory || (*process.used_memory == 0 && !census.has_true_zeros))
        return Reading::failed(kSizeHidden);
      total += static_cast<double>(*process.used_memory);
    }
  }
  return Reading::of(total);
}

Status ask_ownership(const Request& request) {
  Census census;
  if (const Status status = take_census(request.target, census); !ok(status)) return status;
  for (std::size_t i = 0; i < request.count; ++i)
    request.readings[i] = tally(request.target.nvml, census, request.keys[i]);
  return NVML_SUCCESS;
}

}  // namespace

const Source ownership{ask_ownership, true};

}  // namespace gpuprobe::nvml::sources
