// The native half of gpuprobe.Events.
#include "python/events.hpp"

#include <pybind11/stl.h>

#include "python/device.hpp"
#include "python/waiting.hpp"

namespace gpuprobe::python {
namespace {

template <bool (reading::XidQueue::*wait)(double)>
bool wait_on(const SharedXids& self, double seconds) {
  return answering_signals(seconds, [&](double step) { return (*self.native.*wait)(step); });
}

py::object take_xid(const SharedXids& self) {
  const std::optional<reading::Xid> xid = self.native->take();
  if (!xid) return py::none();
  return record("position"_a = xid->device, "code"_a = xid->code, "time"_a = xid->unix_time,
                "gpu_instance"_a = xid->gpu_instance, "compute_instance"_a = xid->compute_instance);
}

}  // namespace

void register_events(py::module_& module) {
  using reading::XidQueue;
  define_class<SharedXids>(module, "XidQueue")
      .def(py::init([](const py::tuple& gpus, std::size_t capacity, double step) {
        return SharedXids{std::make_shared<XidQueue>(native_devices(gpus), capacity, step)};
      }))
      .def("wait_until_listening", wait_on<&XidQueue::wait_until_listening>)
      .def("wait_for_xid", wait_on<&XidQueue::wait_for_xid>)
      .def("wait_until_closed", wait_on<&XidQueue::wait_until_closed>)
      .def("close", [](const SharedXids& self) { self.native->close(); })
      .def("take", take_xid)
      .def_static("is_any_thread_ending", &XidQueue::is_any_thread_ending)
      .def("dropped", [](const SharedXids& self) { return self.native->dropped(); })
      .def("statuses", [](const SharedXids& self) { return self.native->statuses(); })
      .def("is_inherited", [](const SharedXids& self) { return self.native->is_inherited(); });
}

}  // namespace gpuprobe::python
