// Sources that are one of NVML's plain getters.
#pragma once

#include <tuple>
#include <type_traits>

#include "nvml/sources/source.hpp"

namespace gpuprobe::nvml::sources {

template <typename... Parameters>
auto last_pointee(const Symbol<Status(Parameters...)>&) -> std::remove_pointer_t<
    std::tuple_element_t<sizeof...(Parameters) - 1, std::tuple<Parameters...>>>;

template <auto symbol, auto... arguments>
Status read_number(const Request& request) {
  const auto& get = request.target.nvml.*symbol;
  decltype(last_pointee(get)) number{};
  const Status status = get(request.target.handle, arguments..., &number);
  return request.answer(status, {static_cast<double>(number)});
}

// Any function of the form `get(device, arguments..., &number)`. It needs no code of its own.
template <auto symbol, auto... arguments>
inline constexpr Source getter{read_number<symbol, arguments...>};

// This one counts bytes for 20 ms before it returns.
template <unsigned direction>
inline constexpr Source pcie_throughput{
    read_number<&Library::nvmlDeviceGetPcieThroughput, direction>, true};

enum MemoryKey : unsigned { kUsed, kFree, kTotal, kReserved };
extern const Source memory;

enum UtilizationKey : unsigned { kGpuBusy, kMemoryBusy };
extern const Source utilization;

enum RowKey : unsigned { kRowsCorrected, kRowsUncorrected, kRowsPending, kRowsFailed };
extern const Source remapped_rows;

extern const Source temperature;
extern const Source encoder;
extern const Source decoder;
extern const Source clock_reasons;
extern const Source power_violation;

}  // namespace gpuprobe::nvml::sources
