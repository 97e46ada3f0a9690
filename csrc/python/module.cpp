#include "python/bindings.hpp"

PYBIND11_MODULE(_core, module, pybind11::mod_gil_not_used()) {
  using namespace gpuprobe::python;

  module.doc() = "gpuprobe's native core. Private: use the gpuprobe package.";
  unlock_pybind11_in_forked_children();
  record_type = py::type::of(py::module_::import("sys").attr("implementation")).release().ptr();
  register_errors(module);
  register_system(module);
  register_records(module);
  register_catalog(module);
  register_device(module);
  register_ordinals(module);
  register_survey(module);
  register_plan(module);
  register_inspection(module);
  register_sampler(module);
  register_latest(module);
  register_dropin(module);
}
