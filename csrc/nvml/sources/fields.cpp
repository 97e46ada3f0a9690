#include "nvml/sources/fields.hpp"

#include "nvml/facts.hpp"
#include "nvml/readings.hpp"

namespace gpuprobe::nvml::sources {
namespace {

// The three throttle times came with driver 575, and changed their ids with 580.82. Each set of ids
// is of power smoothing in the other drivers.
constexpr unsigned kFirstMoved = NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN;
constexpr unsigned kLastMoved = NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN;
constexpr unsigned kFirstBeforeMove = 251;

// Turns an id of the newest nvml.h into this driver's.
Status translate(const Target& target, unsigned& id) {
  if (id < kFirstMoved || id > kLastMoved) return NVML_SUCCESS;
  Traits& traits = target.traits;
  if (traits.fields_known_in != target.generation) {
    DriverVersion version;
    if (const Status status = read_driver_version(target.nvml, version); !ok(status)) return status;
    const bool has_moved = version >= DriverVersion{580, 82};
    traits.first_throttle_field = has_moved              ? kFirstMoved
                                  : version.first >= 575 ? kFirstBeforeMove
                                                         : 0;
    traits.fields_known_in = target.generation;
  }
  const unsigned first = traits.first_throttle_field;
  id += first - kFirstMoved;
  return first ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

// Driver 545 types the memory's temperature as a double, and writes an unsigned int. Such bits are
// a subnormal double, unless the driver has left something in the other half.
bool is_mistyped(const nvmlFieldValue_t& field) {
  const double value = field.value.dVal;
  if (field.fieldId == NVML_FI_DEV_MEMORY_TEMP) return !(value >= 1 && value <= kMostCelsius);
  return std::fpclassify(value) == FP_SUBNORMAL;
}

// Each field has a status and a type of its own.
Reading reading_of(const nvmlFieldValue_t& field) {
  // The handle was accepted, so the argument that is invalid is an id newer than the driver.
  if (field.nvmlReturn == NVML_ERROR_INVALID_ARGUMENT || field.nvmlReturn == NVML_ERROR_DEPRECATED)
    return Reading::failed(NVML_ERROR_NOT_SUPPORTED);
  if (!ok(field.nvmlReturn)) return Reading::failed(field.nvmlReturn);
  const auto of = [](auto number) { return Reading::of(static_cast<double>(number)); };
  switch (field.valueType) {
    case NVML_VALUE_TYPE_DOUBLE:
      return is_mistyped(field) ? of(field.value.uiVal) : of(field.value.dVal);
    case NVML_VALUE_TYPE_UNSIGNED_INT:
      return of(field.value.uiVal);
    case NVML_VALUE_TYPE_UNSIGNED_LONG:
      return of(field.value.ulVal);
    case NVML_VALUE_TYPE_UNSIGNED_LONG_LONG:
      return of(field.value.ullVal);
    case NVML_VALUE_TYPE_SIGNED_LONG_LONG:
      return of(field.value.sllVal);
    case NVML_VALUE_TYPE_SIGNED_INT:
      return of(field.value.siVal);
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
      return of(field.value.usVal);
    default:
      return Reading::failed(NVML_ERROR_UNKNOWN);
  }
}

Status ask_fields(const Request& request) {
  nvmlFieldValue_t values[kMostKeys];
  std::size_t places[kMostKeys];
  std::size_t count = 0;
  for (std::size_t i = 0; i < request.count; ++i) {
    unsigned id = request.keys[i];
    if (const Status status = translate(request.target, id); !ok(status)) {
      request.readings[i] = Reading::failed(status);
      continue;
    }
    places[count] = i;
    nvmlFieldValue_t& value = values[count++] = {};
    value.fieldId = id;
    value.nvmlReturn = NVML_ERROR_NOT_SUPPORTED;  // A field left untouched must not read as 0.
  }
  if (count == 0) return NVML_SUCCESS;
  const Status status = request.target.nvml.nvmlDeviceGetFieldValues(
      request.target.handle, static_cast<int>(count), values);
  for (std::size_t i = 0; i < count; ++i) request.readings[places[i]] = reading_of(values[i]);
  return status;
}

Status ask_reset_flags(const Request& request) {
  const unsigned keys[] = {NVML_FI_DEV_RESET_STATUS, NVML_FI_DEV_DRAIN_AND_RESET_STATUS};
  Reading flags[2] = {};
  const Status status = ask_fields({request.target, request.gpm, keys, flags, 2});
  const auto& [reset, drain] = flags;
  if (drain.value > 0) return request.answer(status, {NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET});
  if (reset.value > 0) return request.answer(status, {NVML_GPU_RECOVERY_ACTION_GPU_RESET});
  return request.answer(ok(status) ? reset.status : status, {NVML_GPU_RECOVERY_ACTION_NONE});
}

}  // namespace

const Source fields{ask_fields, false, nullptr, true};
const Source reset_flags{ask_reset_flags};

}  // namespace gpuprobe::nvml::sources
