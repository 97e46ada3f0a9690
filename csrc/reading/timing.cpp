#include "reading/timing.hpp"

#include <numeric>
#include <type_traits>

#include "nvml/fact_table.hpp"
#include "nvml/inventory.hpp"
#include "nvml/processes.hpp"

namespace gpuprobe::reading {
namespace {

struct Stopwatch {
  const nvml::Library* real;
  Timing::Durations* durations;
};
thread_local Stopwatch stopwatch{};

template <auto symbol, typename Result, typename... Arguments>
Result call_timed(const char* name, Arguments... arguments) {
  const double began = os::now();
  const Result result = (stopwatch.real->*symbol).address(arguments...);
  const double seconds = os::now() - began;
  if constexpr (std::is_same_v<Result, Status>) {
    if (nvml::ok(result)) (*stopwatch.durations)[name].push_back(seconds);
  }
  return result;
}

// The same library, with each function behind the stopwatch. So the usual code can be timed call
// by call, and pays nothing for that otherwise.
nvml::Library behind_stopwatch(const nvml::Library& real) {
  nvml::Library timed = real;
#define GPUPROBE_TIME(name)                                                                  \
  if (real.name) {                                                                           \
    timed.name.address = [](auto... arguments) {                                             \
      return call_timed<&nvml::Library::name, decltype(::name(arguments...))>(#name,         \
                                                                              arguments...); \
    };                                                                                       \
  }
  GPUPROBE_NVML_SYMBOLS(GPUPROBE_TIME)
#undef GPUPROBE_TIME
  return timed;
}

}  // namespace

Timing::Timing(std::shared_ptr<Device> device, unsigned rounds)
    : workers::Batch(1), device_(std::move(device)), rounds_(rounds) {}

void Timing::start() {
  post({{0, device_ ? device_->worker(workers::Lane::kSlow)
                    : workers::WorkerId{workers::kWholeDriver, workers::Lane::kSlow}}});
}

Timing::Durations Timing::collect() const { return is_answered_ ? durations_ : Durations(); }

void Timing::run(std::size_t) {
  device_ ? time_device() : time_session();
  is_answered_ = true;
}

void Timing::time_device() {
  const nvml::Lease lease;
  if (!nvml::ok(lease.status())) return;
  stopwatch = {&lease.library(), &durations_};
  const nvml::Library timed = behind_stopwatch(lease.library());

  std::vector<MetricId> everything(metric_count());
  std::iota(everything.begin(), everything.end(), 0);
  const Plan plan(everything);
  std::vector<Reading> readings(everything.size());
  GpmSamples gpm;
  const auto read_the_rest = [&](const nvml::Target& target) {
    std::vector<nvml::Process> processes;
    unsigned count = 0;
    nvml::count_gpus(timed, count);
    nvml::describe_gpu(timed, device_->index().value_or(0));
    for (const char* name : {"pci_bus_id", "compute_capability", "cpus", "numa_nodes",
                             "own_numa_node", "nvlink_ends"}) {
      nvml::FactValue value;
      nvml::find_fact(name)->read({timed, target.handle}, value);
    }
    return nvml::read_processes(target, processes);
  };
  for (unsigned round = 0; round < rounds_; ++round) {
    plan.read(*device_, workers::Lane::kQuick, gpm, readings.data(), {}, &timed);
    device_->ask(read_the_rest, &timed);
  }
  plan.read(*device_, workers::Lane::kSlow, gpm, readings.data(), {},
            &timed);  // Once: it takes 0.1 s.
}

void Timing::time_session() {
  const double began = os::now();
  nvml::session::shutdown();
  const double closed = os::now();
  if (nvml::session::state & nvml::session::kOpen) return;  // A call that hangs still holds NVML.
  if (!nvml::ok(nvml::Lease().status())) return;
  durations_ = {{"nvmlShutdown", {closed - began}}, {"nvmlInit_v2", {os::now() - closed}}};
}

}  // namespace gpuprobe::reading
