// Many readings at once: in one plain call, or by the GPUs' workers.
#include <pybind11/stl.h>

#include <cstring>

#include "python/arguments.hpp"
#include "python/catalog.hpp"
#include "python/device.hpp"
#include "python/plain_call.hpp"
#include "python/waiting.hpp"
#include "sampling/budget.hpp"

namespace gpuprobe::python {
namespace {

// Gives the values as the bytes of a float64 table shaped (metrics, devices). With them comes None,
// or, if any reading failed or is of the host's memory, the status of each cell and those devices'
// positions.
py::tuple as_table(const reading::Plan& plan, const std::vector<nvml::Reading>& readings) {
  const py::object table = checked(PyByteArray_FromStringAndSize(
      nullptr, static_cast<Py_ssize_t>(readings.size() * sizeof(double))));
  char* const cells = PyByteArray_AS_STRING(table.ptr());
  const std::size_t rows = plan.metrics().size();
  const std::size_t columns = rows ? readings.size() / rows : 0;
  std::vector<nvml::Status> statuses;
  std::vector<std::size_t> unified;
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t row = 0; row < rows; ++row) {
      const nvml::Reading& reading = readings[column * rows + row];
      std::memcpy(cells + (row * columns + column) * sizeof(double), &reading.value,
                  sizeof(double));
      if (nvml::ok(reading.status) && !reading.is_hosts) continue;
      statuses.resize(readings.size());
      statuses[row * columns + column] = reading.status;
      if (reading.is_hosts) unified.push_back(column);
    }
  }
  return py::make_tuple(table, statuses.empty()
                                   ? py::none()
                                   : record("statuses"_a = statuses, "unified"_a = unified));
}

// By device, for callers that have no use for an array and must not wait for NumPy's import.
py::list by_device(const reading::Plan& plan, const std::vector<nvml::Reading>& readings) {
  const std::size_t width = plan.metrics().size();
  py::list answers;
  for (std::size_t first = 0; first < readings.size(); first += width) {
    std::vector<double> values(width);
    std::vector<nvml::Status> statuses(width);
    bool is_unified = false;
    for (std::size_t i = 0; i < width; ++i) {
      values[i] = readings[first + i].value;
      statuses[i] = readings[first + i].status;
      is_unified = is_unified || readings[first + i].is_hosts;
    }
    answers.append(
        record("values"_a = values, "statuses"_a = statuses, "is_unified"_a = is_unified));
  }
  return answers;
}

// None leaves it to each costly metric's period.
reading::Reuse reuse_for(std::optional<double> max_age) { return {max_age.value_or(0), !max_age}; }

// (plan, devices, max_age). pybind11's dispatch would cost as much as a GPU's quick metrics do.
PyObject* read_table(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 3 || !PyTuple_Check(arguments[1]))
    return PyErr_Format(PyExc_TypeError, "read_table takes a plan, a tuple and an age");
  return translating_exceptions([&] {
    const reading::Plan& plan = *py::handle(arguments[0]).cast<const SharedPlan&>().plan;
    const reading::Reuse reuse = reuse_for(optional_seconds("max_age", arguments[2]));
    std::vector<reading::Device*> devices(static_cast<std::size_t>(PyTuple_GET_SIZE(arguments[1])));
    for (std::size_t i = 0; i < devices.size(); ++i)
      devices[i] = native_device(PyTuple_GET_ITEM(arguments[1], i)).get();
    std::vector<nvml::Reading> readings(devices.size() * plan.metrics().size());
    plain_call(
        [&] {
          reading::read_directly(plan, devices.data(), devices.size(), readings.data(), reuse);
          return true;
        },
        [&] {
          const auto is_quick = [&](const auto* gpu) { return plan.is_quick(*gpu, reuse); };
          return std::all_of(devices.begin(), devices.end(), is_quick);
        });
    return as_table(plan, readings).release().ptr();
  });
}
PyMethodDef plan_functions[] = {{"read_table", as_method(read_table), METH_FASTCALL, nullptr}, {}};

// For somebody who keeps reading the plan and the device's process lists; 0 if all are cheap.
double affordable_interval(const SharedPlan& self, py::handle object) {
  reading::Device& device = *native_device(object);
  const double lists = device.list_cost().is_costly() ? device.list_cost().seconds() : 0;
  return sampling::affordable_interval(lists + self.plan->cost(device, workers::Lane::kQuick));
}

using PostedReadout = Posted<reading::Readout>;

std::unique_ptr<PostedReadout> post_readout(const SharedPlan& self, const py::tuple& devices,
                                            std::optional<double> max_age, bool skips_hung) {
  auto readout = std::make_unique<PostedReadout>(
      std::make_shared<reading::Readout>(self.plan, native_devices(devices), reuse_for(max_age)));
  (*readout)->start(skips_hung);
  return readout;
}

}  // namespace

void register_plan(py::module_& module) {
  if (PyModule_AddFunctions(module.ptr(), plan_functions) < 0) throw py::error_already_set();
  define_class<WakeupSocket>(module, "WakeupSocket").def(py::init<std::intptr_t>());

  define_batch<reading::Readout>(module, "Readout")
      .def("collect",
           [](const PostedReadout& self) {
             self->withdraw();
             return as_table(self->plan(), self->collect());
           })
      .def("answers",
           [](const PostedReadout& self) { return by_device(self->plan(), self->collect()); });

  define_class<SharedPlan>(module, "Plan")
      .def(py::init([](const py::tuple& names) {
        return SharedPlan{std::make_shared<reading::Plan>(metrics_named(names))};
      }))
      .def("affordable_interval", affordable_interval)
      .def("post", post_readout, "devices"_a, "max_age"_a = 0.0, "skips_hung"_a = false);
}

}  // namespace gpuprobe::python
