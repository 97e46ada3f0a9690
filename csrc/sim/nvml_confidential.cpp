// Confidential computing, which is of the whole machine.
#include "sim/exports.hpp"

namespace {

struct Confidential {
  std::int64_t mode = kOff;
  bool is_not_ready = false;

  // The machine is not ready if any GPU's sensor says so, and that implies some mode.
  Status read(Call call, const void* result) {
    Node* node = nullptr;
    if (const Status status = enter(call, node)) return status;
    if (!result) return NVML_ERROR_INVALID_ARGUMENT;
    const Wire& wire =
        node->getters[static_cast<std::size_t>(Call::nvmlSystemGetConfComputeGpusReadyState)][0];
    mode = node->confidential_mode;
    Status outcome = mode == kOff ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
    for (std::int64_t i = 0; i < node->gpu_count; ++i) {
      double value = 0;
      const Status status = sense(node->gpus[i].whole, wire, value);
      if (outcome == NVML_ERROR_NOT_SUPPORTED) outcome = status;
      is_not_ready = is_not_ready || (status == NVML_SUCCESS && value > 0);
    }
    if (is_not_ready && mode == kOff) mode = kOn;
    return outcome;
  }

  template <typename State>
  void describe(State& state) const {
    state.environment =
        mode == kOff ? NVML_CC_SYSTEM_ENVIRONMENT_UNAVAILABLE : NVML_CC_SYSTEM_ENVIRONMENT_PROD;
    state.ccFeature = mode != kOff && mode != kProtectedPcie;
    state.devToolsMode = mode == kDevtools;
  }
};

}  // namespace

nvmlReturn_t nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t* state) {
  Confidential machine;
  if (const Status status = machine.read(Call::nvmlSystemGetConfComputeState, state)) return status;
  machine.describe(*state);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetConfComputeSettings(nvmlSystemConfComputeSettings_t* settings) {
  Confidential machine;
  if (const Status status = machine.read(Call::nvmlSystemGetConfComputeSettings, settings))
    return status;
  if (settings->version != nvmlSystemConfComputeSettings_v1)
    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  machine.describe(*settings);
  settings->multiGpuMode = machine.mode == kProtectedPcie ? NVML_CC_SYSTEM_MULTIGPU_PROTECTED_PCIE
                           : machine.mode == kEncryptedNvlink ? NVML_CC_SYSTEM_MULTIGPU_NVLE
                                                              : NVML_CC_SYSTEM_MULTIGPU_NONE;
  return NVML_SUCCESS;
}

// An ordinary machine answers "not accepting", which catches a client that asks only this.
nvmlReturn_t nvmlSystemGetConfComputeGpusReadyState(unsigned* accepts_work) {
  Confidential machine;
  if (const Status status =
          machine.read(Call::nvmlSystemGetConfComputeGpusReadyState, accepts_work))
    return status;
  *accepts_work = machine.mode != kOff && !machine.is_not_ready;
  return NVML_SUCCESS;
}
