// The list of GPUs.
#include "reading/enumeration.hpp"

#include <pybind11/stl.h>

#include "nvml/cuda.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

py::object describe_entry(const nvml::GpuEntry& gpu) {
  py::list slices;
  for (const nvml::SliceEntry& slice : gpu.slices) {
    slices.append(record("slot"_a = slice.index, "uuid"_a = decode(slice.uuid),
                         "name"_a = decode(slice.name), "gpu_instance"_a = slice.gpu_instance,
                         "compute_instance"_a = slice.compute_instance));
  }
  return record("index"_a = gpu.index, "uuid"_a = decode(gpu.uuid), "name"_a = decode(gpu.name),
                "status"_a = gpu.status, "is_identified"_a = gpu.is_identified,
                "mig_enabled"_a = gpu.mig_enabled, "product"_a = gpu.product, "slices"_a = slices);
}

py::object collect_listing(reading::Enumeration& enumeration) {
  const reading::Listing listing = enumeration.collect();
  py::list gpus;
  for (const nvml::GpuEntry& gpu : listing.gpus) gpus.append(describe_entry(gpu));
  return record("status"_a = listing.status, "gpus"_a = gpus, "is_final"_a = listing.is_final,
                "driver_version"_a = decode(listing.driver_version),
                "driver_version_status"_a = listing.driver_version_status);
}

// On the calling thread, as a plain read is.
py::object describe_again(unsigned index) {
  nvml::GpuEntry gpu;
  gpu.index = index;
  gpu.status = without_gil([&] {
    return nvml::Lease().run([&](const nvml::Lease& lease) {
      return (gpu = nvml::describe_gpu(lease.library(), index)).status;
    });
  });
  return describe_entry(gpu);
}

py::object started_cuda() {
  const auto uuids = without_gil(nvml::started_cuda_uuids);
  if (!uuids) return py::none();
  py::list listed;
  for (const auto& uuid : *uuids)
    listed.append(py::bytes(reinterpret_cast<const char*>(uuid.data()), uuid.size()));
  return std::move(listed);
}

}  // namespace

void register_enumeration(py::module_& module) {
  define_class<reading::Enumeration>(module, "Enumeration")
      .def(py::init([](std::vector<std::string> uuids, double seconds) {
             nvml::session::prepare();
             return std::make_unique<reading::Enumeration>(std::move(uuids), seconds);
           }),
           "uuids"_a, "seconds"_a)
      .def("wait",
           [](reading::Enumeration& self, double seconds) {
             // While a GPU is sick each call with a timeout lists again, and must not queue for the
             // GIL.
             const auto wait = [&](double until) { return self.wait(until); };
             return holding_the_gil_first(kLongestHoldInVain, seconds, wait, wait);
           })
      .def("epoch", &reading::Enumeration::epoch)
      .def("collect", collect_listing);
  module.def("describe_gpu", describe_again, "index"_a);
  module.def("started_cuda_uuids", started_cuda);
  module.def("listing_epoch", reading::listing_epoch);
  module.def("is_any_worker_busy", workers::is_any_worker_busy);
  module.def("dismiss_idle_threads", [] { without_gil(workers::dismiss_idle_threads); });
}

}  // namespace gpuprobe::python
