// The simulated machine. It lives in a file that every process of a simulation maps, so a change
// made in one is seen at once in all. gpuprobe/sim/_state.py writes it, and mirrors this layout.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace gpuprobe::sim {

// Every function of nvml.h, as an index into the tables below.
enum class Call {
#define NVML_FUNCTION(name) name,
#include "sim/functions.inc"
#undef NVML_FUNCTION
  kCount
};

constexpr std::size_t kMostCalls = 512;
constexpr std::size_t kMostGpus = 64;
constexpr std::size_t kMostSlices = 7;
constexpr std::size_t kMostProcesses = 512;
constexpr std::size_t kTextSize = 96;
static_assert(static_cast<std::size_t>(Call::kCount) <= kMostCalls);

using Number = std::atomic<std::int64_t>;
using Text = char[kTextSize];

// An entry of a fault table is 0, an NVML code to return, or this.
using Faults = std::atomic<std::int32_t>[kMostCalls];
constexpr std::int32_t kHang = -1;

// Ways to break nvml.h's promises. gpuprobe/sim/_machine.py lists them in the same order.
enum Quirk { kNone, kUnterminatedText, kGrowingCounts, kAbsurdCounts };
constexpr std::int64_t kAbsurd = 0xFFFFFFF0;

// What a GPU and a MIG slice have in common.
struct Part {
  Text uuid;  // Empty in a free MIG slot.
  Text name;
  Number memory_total;  // Negative where the memory is the host's.
  Number memory_used;
  Number memory_reserved;
  Number gpu_instance;
  Number compute_instance;
};

// Energy is the integral of power: `millijoules` at `since_ns`, rising by `milliwatts`.
struct Meter {
  Number milliwatts;
  Number millijoules;
  Number since_ns;
};

struct Gpu {
  Part whole;
  Part slices[kMostSlices];
  Number mig_enabled;
  Number minor;
  Number capability_major;
  Number capability_minor;
  Number speed;  // CUDA lists the fastest first.
  Number gpu_util;
  Number memory_util;
  Number temperature;
  Number sm_clock;
  Number memory_clock;
  Number fan_speed;  // Negative without a fan.
  Number power_limit;
  Meter meters[2];  // A writer fills the idle one, then flips `meter`.
  Number meter;
  Number lost;
  Faults faults;
};

struct Process {
  Number pid;
  Number gpu;
  Number slot;         // Negative on a whole GPU.
  Number used_memory;  // -1 where unknown, which is also how NVML says so.
  Number graphics;
  Text name;
};

struct Node {
  Number ended;
  Text driver_version;
  Number cuda_version;
  Number gpu_count;
  Number process_count;
  Number processes_to_come;  // Entries past process_count, which join after the next list call.
  Number counting;           // Whether `calls` is kept. It costs a benchmark a few nanoseconds.
  Number quirk;
  Number calls[kMostCalls];
  Number latency_ns[kMostCalls];
  Faults faults;
  Gpu gpus[kMostGpus];
  Process processes[kMostProcesses];
};

// Maps the file that GPUPROBE_SIM_STATE names; null without one. A mapping is never undone.
Node* attach();

}  // namespace gpuprobe::sim
