// The simulated machine. It lives in a file that every process of a simulation maps, so a change
// made in one is seen at once in all. gpuprobe/sim/_state.py writes it, and mirrors this layout.
#pragma once

#include <pthread.h>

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
constexpr std::size_t kMostGpus = 128;
constexpr std::size_t kMostSlices = 7;
constexpr std::size_t kMostProcesses = 8192;
constexpr std::size_t kMostXids = 65536;
constexpr std::size_t kMostSensors = 160;
constexpr std::size_t kMostArguments = 4;
constexpr std::size_t kEccLocations = 8;
constexpr std::size_t kMostIds = 512;
constexpr std::size_t kMostLevels = 2048;
constexpr std::size_t kMostLinks = 36;
constexpr std::size_t kMaskWords = 128;
constexpr std::size_t kHistories = 3;
constexpr std::size_t kCommandSize = 1024;
constexpr std::size_t kTextSize = 96;
static_assert(static_cast<std::size_t>(Call::kCount) <= kMostCalls);

using Number = std::atomic<std::int64_t>;
using Text = char[kTextSize];

// An entry of a fault table is 0, an NVML code to return, kHang, or kHang minus a code to return
// once.
using Faults = std::atomic<std::int32_t>[kMostCalls];
constexpr std::int32_t kHang = -1;

// Ways to break nvml.h's promises. gpuprobe/sim/_machine.py lists them in the same order.
enum Quirk {
  kNone,
  kUnterminatedText,
  kGrowingCounts,
  kAbsurdCounts,
  kWrappingFreeMemory,
  kStrayEvents
};
constexpr std::int64_t kAbsurd = 0xFFFFFFF0;

// gpuprobe/sim/_machine.py lists these in the same order too.
enum ConfidentialMode { kOff, kOn, kDevtools, kProtectedPcie, kEncryptedNvlink };

// A reading, in gpuprobe's units. Which one it is, only gpuprobe/sim/_sensors.py knows.
struct Sensor {
  static constexpr std::int64_t kAbsent = 0;
  static constexpr std::int64_t kHasValue = -1;

  std::atomic<double> value;
  Number state;  // One of the above, or an NVML code to return.
  // A sensor that steps shows the mean of a History over the `span_ns` before its last step.
  Number step_ns;
  Number span_ns;
  Number history;
};

// Connects a getter, a field or a GPM metric to a sensor.
struct Wire {
  std::int64_t sensor;  // 0, which is always absent, where there is none.
  std::int64_t value_type;
  double scale;  // The driver's units in one of the sensor's.
};

// What a GPU and a MIG slice have in common.
struct Part {
  Text uuid;  // Empty in a free MIG slot.
  Text name;
  Number memory_status;  // An NVML code to return in place of the figures.
  Number memory_total;   // Negative where the memory is the host's.
  Number memory_used;
  Number memory_reserved;
  Number lacks_reserved;
  Number memory_slack;        // Added to what is free: a dump's rounded figures need not add up.
  Number memory_unexplained;  // For Python: what was set as used, less the processes added since.
  Number gpu_instance;
  Number compute_instance;
  Sensor sensors[kMostSensors];
};

// The last values that something was set to, as a ring. A writer fills a level, then counts it.
struct History {
  struct Level {
    std::atomic<double> value;
    std::atomic<double> integral;  // Over seconds, of all the levels before.
    Number since_ns;
  };
  Level levels[kMostLevels];
  Number count;
};

// Where a GPU is in its machine. How many of its NVLinks are up and down, two sensors say.
struct Wiring {
  static constexpr std::int64_t kSwitch = -1;

  struct Pair {
    Number pcie_level;  // Negative where unknown.
    Number bars_p2p;
    Number bars_nvlink;
  };
  Number cpus[kMaskWords];  // Bits, of which none is set where they are unknown.
  Number numa_nodes[kMaskWords];
  Number own_numa_node;     // Negative where there is none.
  Number ends[kMostLinks];  // Of each link that is up: a GPU's index, kSwitch, or less if unknown.
  Pair pairs[kMostGpus];
  unsigned char cluster[16];
  Number clique;
};

struct Gpu {
  Part whole;
  Part slices[kMostSlices];
  Number mig_enabled;
  Text bus_id;
  Text serial;  // These two are empty where there is none.
  Text vbios;
  Number pci_device_id;
  Number pci_subsystem_id;
  Number minor;             // Negative where there is none.
  Number capability_major;  // Negative where unknown.
  Number capability_minor;
  Number speed;                   // CUDA lists the fastest first.
  Number is_made_up;              // For Python: its readings follow each other, as a dump's do not.
  Number wake_ns;                 // How long each process waits for its first handle.
  Number phase_ns;                // GPUs do not step together.
  History histories[kHistories];  // Power's is the first.
  // The energy counter is the integral of power times the gain, plus the offset.
  std::atomic<double> energy_offset;
  std::atomic<double> energy_gain;
  Wiring wiring;
  Number lost;
  Faults faults;
};

struct Process {
  Number pid;
  Number gpu;
  Number slot;         // Negative on a whole GPU.
  Number used_memory;  // -1 where unknown, which is also how NVML says so.
  Number charged;      // For Python: what it added to its device's used memory.
  Number gpu_util;     // Its percent of the GPU's time; negative where unknown.
  Number lists;        // A set of ProcessList.
  char name[kCommandSize];
};
enum ProcessList { kCompute = 1, kGraphics = 2, kMps = 4 };

struct Xid {
  std::uint32_t gpu;
  std::uint32_t code;
  std::uint32_t event_type;
  std::uint32_t gpu_instance;  // All ones unless it is of one MIG slice.
  std::uint32_t compute_instance;
};

// As in the real driver, one lock serves every call of every process.
struct DriverLock {
  Number is_on;
  Number readiness;
  union {
    pthread_mutex_t mutex;
    std::int64_t room[8];
  };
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
  Number writes_wide_records;
  Number confidential_mode;
  DriverLock lock;
  Wire getters[kMostCalls][kMostArguments];  // By function, then by the argument that selects.
  Wire fields[kMostIds];
  Wire gpm_metrics[kMostIds];
  Wire ecc_counters[4 * kEccLocations];  // By location, then by period, then by kind.
  Number calls[kMostCalls];
  Number latency_ns[kMostCalls];
  Number field_latency_ns[kMostIds];  // On top of the call's.
  Number held_ns;                     // The latencies of all calls, as they turned out.
  Faults faults;
  Gpu gpus[kMostGpus];
  Process processes[kMostProcesses];
  Number xid_count;
  Xid xids[kMostXids];  // A ring.
};

// Maps that file, or gives null. A mapping is never undone.
Node* attach(const char* path);
// The one that this process has been put on, or else the one that GPUPROBE_SIM_STATE names.
Node* attach();
void put_on(const char* path);  // It must never be freed.

}  // namespace gpuprobe::sim
