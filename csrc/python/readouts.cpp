// Facts, process lists and latencies, from the workers. Nothing here is hot.
#include <pybind11/stl.h>

#include "os/processes.hpp"
#include "python/device.hpp"
#include "python/waiting.hpp"
#include "reading/fact_readout.hpp"
#include "reading/process_readout.hpp"
#include "reading/timing.hpp"

namespace gpuprobe::python {
namespace {

using PostedFacts = Posted<reading::FactReadout>;
using PostedProcesses = Posted<reading::ProcessReadout>;
using PostedTiming = Posted<reading::Timing>;

template <typename Value>
py::object outcome(nvml::Status status, Value&& value) {
  return record("status"_a = status, "value"_a = std::forward<Value>(value));
}

template <typename Kind, typename... Arguments>
std::unique_ptr<Posted<Kind>> post(Arguments&&... arguments) {
  auto posted =
      std::make_unique<Posted<Kind>>(std::make_shared<Kind>(std::forward<Arguments>(arguments)...));
  (*posted)->start();
  return posted;
}

// Each question is a fact's name, its GPU or None, and a second GPU or None.
std::unique_ptr<PostedFacts> post_facts(
    const std::vector<std::tuple<std::string, py::handle, py::handle>>& asked) {
  const auto native = [](py::handle gpu) { return gpu.is_none() ? nullptr : native_device(gpu); };
  std::vector<reading::FactQuery> questions;
  for (const auto& [name, gpu, peer] : asked) {
    const nvml::Fact* fact = nvml::find_fact(name);
    if (!fact) throw py::key_error(name);
    questions.push_back({*fact, native(gpu), native(peer)});
  }
  nvml::session::prepare();
  return post<reading::FactReadout>(std::move(questions));
}

py::object fact_at(const PostedFacts& self, std::size_t position) {
  const auto [status, value] = self->outcome(position);
  py::list items;
  for (std::size_t i = 0; nvml::ok(status) && i < value.size(); ++i) {
    const auto* text = std::get_if<std::string>(&value[i]);
    items.append(text ? decode(*text) : py::int_(std::get<std::int64_t>(value[i])));
  }
  return outcome(status, py::tuple(items));
}

py::object processes_at(const PostedProcesses& self, std::size_t position) {
  const auto processes = self->outcome(position);
  py::list listed;
  for (const reading::NamedProcess& process : processes.value) {
    listed.append(record("pid"_a = process.pid, "used_memory"_a = process.used_memory,
                         "is_mps_client"_a = process.kind == nvml::Process::kMpsClient,
                         "is_mps_server"_a = nvml::is_mps_server(process.command),
                         "is_graphics_only"_a = process.kind == nvml::Process::kGraphics,
                         "command"_a = process.command ? decode(*process.command) : py::none()));
  }
  return outcome(processes.status, listed);
}

std::unique_ptr<PostedTiming> post_timing(py::handle device, unsigned rounds) {
  nvml::session::prepare();
  return post<reading::Timing>(device.is_none() ? nullptr : native_device(device), rounds);
}

}  // namespace

void register_readouts(py::module_& module) {
  define_batch<reading::FactReadout>(module, "FactReadout")
      .def(py::init(&post_facts))
      .def("outcome", fact_at);

  define_batch<reading::ProcessReadout>(module, "ProcessReadout")
      .def(py::init([](const py::tuple& devices) {
        return post<reading::ProcessReadout>(native_devices(devices));
      }))
      .def("outcome", processes_at);

  module.def("lineage", os::lineage);
  module.def("is_of_this_family",
             [](unsigned pid) { return os::is_this_process(pid) || os::is_descendant(pid); });
  module.def("note_child", os::note_child);

  define_batch<reading::Timing>(module, "Timing")
      .def(py::init(&post_timing), "device"_a, "rounds"_a)
      .def("collect", [](const PostedTiming& self) { return self->collect(); });
}

}  // namespace gpuprobe::python
