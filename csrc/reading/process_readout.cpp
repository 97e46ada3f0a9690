#include "reading/process_readout.hpp"

namespace gpuprobe::reading {

void ProcessReadout::start() {
  std::vector<Order> orders;
  orders.reserve(devices_.size());
  for (std::size_t job = 0; job < devices_.size(); ++job)
    orders.push_back({job, devices_[job]->worker(workers::Lane::kSlow)});
  post(orders);
}

Status ProcessReadout::read(std::size_t job, std::vector<NamedProcess>& named) {
  Device& device = *devices_[job];
  return device.ask([&](const nvml::Target& target) {
    std::vector<nvml::Process> processes;
    const double asked_at = os::now();
    const Status status = nvml::read_processes(target, processes);
    const double now = os::now();
    device.list_cost().note(now - asked_at, now);
    named.clear();
    for (const nvml::Process& process : processes) {
      named.push_back({process, nvml::read_command(target.nvml, process.pid)});
    }
    return status;
  });
}

}  // namespace gpuprobe::reading
