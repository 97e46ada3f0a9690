#include "nvml/sources/getters.hpp"

#include "nvml/readings.hpp"

namespace gpuprobe::nvml::sources {
namespace {

template <typename... Numbers>
Status answer(const Request& request, Status status, Numbers... numbers) {
  return request.answer(status, {static_cast<double>(numbers)...});
}

Status ask_memory(const Request& request) {
  Memory bytes{};
  const Status status = read_memory(request.target, bytes);
  const double reserved = bytes.knows_reserved ? static_cast<double>(bytes.reserved) : kNoValue;
  answer(request, status, bytes.used, bytes.free, bytes.total, reserved);
  for (std::size_t i = 0; i < request.count; ++i) request.readings[i].is_hosts = bytes.unified;
  return status;
}

Status ask_utilization(const Request& request) {
  nvmlUtilization_t percent{};
  // Not by read_utilization, where an impossible figure voids the other. A plan checks each.
  const Status status =
      request.target.nvml.nvmlDeviceGetUtilizationRates(request.target.handle, &percent);
  return answer(request, status, percent.gpu, percent.memory);
}

Status ask_remapped_rows(const Request& request) {
  unsigned rows[4] = {};
  const Status status = request.target.nvml.nvmlDeviceGetRemappedRows(
      request.target.handle, &rows[kRowsCorrected], &rows[kRowsUncorrected], &rows[kRowsPending],
      &rows[kRowsFailed]);
  return answer(request, status, rows[0], rows[1], rows[2], rows[3]);
}

Status ask_temperature(const Request& request) {
  int celsius = 0;
  const Status status = read_temperature(request.target, celsius);
  return answer(request, status, celsius);
}

template <auto symbol>
Status ask_codec(const Request& request) {
  unsigned percent = 0;
  unsigned period = 0;
  const Status status = (request.target.nvml.*symbol)(request.target.handle, &percent, &period);
  return answer(request, status, percent);
}

// Driver 535 gave the function a new name.
Status ask_clock_reasons(const Request& request) {
  return request.target.nvml.nvmlDeviceGetCurrentClocksEventReasons
             ? read_number<&Library::nvmlDeviceGetCurrentClocksEventReasons>(request)
             : read_number<&Library::nvmlDeviceGetCurrentClocksThrottleReasons>(request);
}

Status ask_power_violation(const Request& request) {
  nvmlViolationTime_t time{};
  const Status status = request.target.nvml.nvmlDeviceGetViolationStatus(
      request.target.handle, NVML_PERF_POLICY_POWER, &time);
  return answer(request, status, time.violationTime);
}

}  // namespace

const Source memory{ask_memory};
const Source utilization{ask_utilization};
const Source remapped_rows{ask_remapped_rows};
const Source temperature{ask_temperature};
const Source encoder{ask_codec<&Library::nvmlDeviceGetEncoderUtilization>};
const Source decoder{ask_codec<&Library::nvmlDeviceGetDecoderUtilization>};
const Source clock_reasons{ask_clock_reasons};
const Source power_violation{ask_power_violation};

}  // namespace gpuprobe::nvml::sources
