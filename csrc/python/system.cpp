// The session, the library and the driver. Nothing here is hot.
#include <pybind11/stl.h>

#include <memory>

#include "nvml/session.hpp"
#include "os/awake_clock.hpp"
#include "os/fork.hpp"
#include "os/host.hpp"
#include "python/arguments.hpp"
#include "python/errors.hpp"
#include "python/gil.hpp"
#include "reading/recent.hpp"
#include "sampling/sampler.hpp"
#include "workers/worker.hpp"

namespace gpuprobe::python {
namespace {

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
      lease_ = std::make_unique<nvml::Lease>(thread_);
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
    if (origin_.is_inherited()) ::operator delete(lease.release());
    if (!lease) return;
    without_gil([&] { lease.reset(); });
    thread_.release();
  }

 private:
  nvml::ThreadState& thread_ = nvml::ThreadState::claim();
  std::unique_ptr<nvml::Lease> lease_;
  const os::Origin origin_;
};

py::object find_library() {
  nvml::note_environment();
  const nvml::Search search = without_gil(nvml::find_library);
  py::list failures;
  for (const std::string& failure : search.failures) failures.append(decode(failure));
  const nvml::Library* library = search.library;
  return record("path"_a = library ? decode(library->path) : py::none(), "failures"_a = failures,
                "missing"_a = library ? library->missing_symbols() : std::vector<std::string>());
}

void shut_down() {
  nvml::note_environment();
  without_gil([] {
    sampling::Sampler::end_lingering();
    reading::drop_recent_values();
    nvml::session::shutdown();
    workers::dismiss_idle_threads();
  });
}

// `pair` is the method and what undoes it, which gets the object and the exception.
PyObject* call_or_undo(PyObject* pair, PyObject* arguments, PyObject* keywords) {
  PyObject* result = parking_at_exit(
      [&] { return PyObject_Call(PyTuple_GET_ITEM(pair, 0), arguments, keywords); });
  if (result || PyTuple_GET_SIZE(arguments) == 0) return result;
  py::error_already_set error;
  result =
      call_python(PyTuple_GET_ITEM(pair, 1), PyTuple_GET_ITEM(arguments, 0), error.value().ptr());
  if (result) error.restore();
  Py_XDECREF(result);
  return nullptr;
}

// Ctrl-C can strike a Python function before its `try` has begun, and after that has ended.
py::object undone_on_error(const py::function& method, const py::function& undo) {
  static PyMethodDef definition{"undone_on_error", as_method(call_or_undo),
                                METH_VARARGS | METH_KEYWORDS, nullptr};
  const py::object function =
      checked(PyCFunction_New(&definition, py::make_tuple(method, undo).ptr()));
  // A partial is native too, and can take on the method's name, signature and docstring.
  const py::module_ functools = py::module_::import("functools");
  const py::object described =
      functools.attr("update_wrapper")(functools.attr("partial")(function), method);
  return checked(PyInstanceMethod_New(described.ptr()));
}

}  // namespace

void register_system(py::module_& module) {
  define_class<Hold>(module, "Hold").def(py::init<>()).def("release", &Hold::release);
  module.def("shutdown", shut_down);
  module.def("check_seconds",
             [](const char* name, py::handle value) { return check_seconds(name, value.ptr()); });
  module.def("undone_on_error", undone_on_error);
  module.def("awake_now", os::awake_now);
  module.def("generation", nvml::session::generation);
  module.def("find_library", find_library);
  module.def("count_device_nodes", os::count_device_nodes, py::arg("directory"));
}

}  // namespace gpuprobe::python
