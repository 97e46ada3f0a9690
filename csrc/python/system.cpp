// The session, the driver and the list of GPUs. Nothing here is hot.
#include <pybind11/stl.h>

#include <memory>

#include "nvml/facts.hpp"
#include "nvml/host.hpp"
#include "nvml/inventory.hpp"
#include "nvml/session.hpp"
#include "python/errors.hpp"
#include "python/gil.hpp"

namespace gpuprobe::python {
namespace {

template <typename Query>
nvml::Status ask_driver(Query&& query) {
  return without_gil([&] {
    return nvml::Lease().run([&](const nvml::Lease& lease) { return query(lease.library()); });
  });
}

// A lease that lasts for a `with` block.
class Hold {
 public:
  Hold() {
    // Asking anything shows whether another library has shut NVML down meanwhile.
    const auto probe = [](const nvml::Lease& lease) {
      unsigned count = 0;
      return lease.library().nvmlDeviceGetCount_v2(&count);
    };
    const nvml::Status status = without_gil([&] {
      lease_ = std::make_unique<nvml::Lease>(seat_);
      return lease_->run(probe);
    });
    if (!nvml::ok(status)) release();
    check(status, "start NVML");
  }
  ~Hold() { release(); }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  void release() {
    std::unique_ptr<nvml::Lease> lease = std::move(lease_);
    // A child's session never counted its parent's leases, so it only frees the memory.
    if (fork_depth_ != nvml::session::fork_depth()) ::operator delete(lease.release());
    if (!lease) return;
    without_gil([&] { lease.reset(); });
    seat_.vacate();
  }

 private:
  nvml::Seat& seat_ = nvml::Seat::claim();
  std::unique_ptr<nvml::Lease> lease_;
  unsigned fork_depth_ = nvml::session::fork_depth();
};

py::list list_gpus() {
  std::vector<nvml::GpuEntry> gpus;
  check(ask_driver([&](const nvml::Library& nvml) { return nvml::list_gpus(nvml, gpus); }),
        "list the GPUs");
  py::list rows;
  for (const nvml::GpuEntry& gpu : gpus) {
    py::list slices;
    for (const nvml::SliceEntry& slice : gpu.slices) {
      slices.append(py::make_tuple(slice.index, decode(slice.uuid), decode(slice.name),
                                   slice.gpu_instance, slice.compute_instance));
    }
    rows.append(py::make_tuple(gpu.index, decode(gpu.uuid), decode(gpu.name), gpu.status,
                               gpu.mig_enabled, slices));
  }
  return rows;
}

py::object driver_version() {
  std::string version;
  check(ask_driver([&](const nvml::Library& nvml) {
          return nvml::read_text(version, nvml.nvmlSystemGetDriverVersion);
        }),
        "read the driver's version");
  return decode(version);
}

int cuda_version() {
  int version = 0;
  check(ask_driver([&](const nvml::Library& nvml) {
          return nvml.nvmlSystemGetCudaDriverVersion(&version);
        }),
        "read the driver's CUDA version");
  return version;
}

py::object process_name(unsigned pid) {
  std::string name;
  const nvml::Status status = ask_driver([&](const nvml::Library& nvml) {
    return nvml::read_text(name, nvml.nvmlSystemGetProcessName, pid);
  });
  return nvml::ok(status) ? decode(name) : py::none();
}

py::tuple find_library() {
  const nvml::Search search = without_gil(nvml::find_library);
  py::list failures;
  for (const std::string& failure : search.failures) failures.append(decode(failure));
  if (!search.library) return py::make_tuple(py::none(), failures, py::list());
  return py::make_tuple(decode(search.library->path), failures, search.library->missing_symbols());
}

}  // namespace

void register_system(py::module_& module) {
  define_class<Hold>(module, "Hold").def(py::init<>()).def("release", &Hold::release);
  module.def("shutdown", [] { without_gil(nvml::session::shutdown); });
  module.def("generation", nvml::session::generation);
  module.def("find_library", find_library);
  module.def("list_gpus", list_gpus);
  module.def("driver_version", driver_version);
  module.def("cuda_version", cuda_version);
  module.def("process_name", process_name, py::arg("pid"));
  module.def("count_device_nodes", host::count_device_nodes, py::arg("directory"));
}

}  // namespace gpuprobe::python
