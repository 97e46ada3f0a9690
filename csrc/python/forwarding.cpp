#include "python/forwarding.hpp"

#include <array>
#include <atomic>
#include <utility>

#include "python/bindings.hpp"
#include "python/plain_call.hpp"

namespace gpuprobe::python {
namespace {

// NVML takes only integers and pointers, and at most six. On the platforms that it has, a function
// ignores the words that it was not declared with.
using Word = std::uintptr_t;
using Function = int (*)(Word, Word, Word, Word, Word, Word, Word, Word);

// More than NVML has getters. A place, once taken, never changes.
constexpr std::size_t kMostForwarders = 512;
std::array<std::atomic<void*>, kMostForwarders> targets{};

GPUPROBE_APART int forward_to(std::size_t place, const std::array<Word, 8>& words) {
  const auto call = [&] {
    return std::apply(reinterpret_cast<Function>(targets[place].load()), words);
  };
  if (!PyGILState_Check()) return call();  // Somebody has passed its address on.
  try {
    return plain_call(call);
  } catch (const std::exception&) {
    translate_exception();
  }
  return 0;
}

template <std::size_t place>
int forwarder(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h) {
  return forward_to(place, {a, b, c, d, e, f, g, h});
}

template <std::size_t... places>
constexpr std::array<Function, kMostForwarders> list_forwarders(std::index_sequence<places...>) {
  return {forwarder<places>...};
}
constexpr auto kForwarders = list_forwarders(std::make_index_sequence<kMostForwarders>());

// 0 if there is none left.
std::uintptr_t forwarder_to(std::uintptr_t address) {
  void* const function = reinterpret_cast<void*>(address);
  for (std::size_t place = 0; place < kMostForwarders; ++place) {
    void* taken = nullptr;
    if (targets[place].compare_exchange_strong(taken, function) || taken == function)
      return reinterpret_cast<std::uintptr_t>(kForwarders[place]);
  }
  return 0;
}

}  // namespace

void* target_of(void* function) {
  for (std::size_t place = 0; place < kMostForwarders && targets[place]; ++place) {
    if (reinterpret_cast<void*>(kForwarders[place]) == function) return targets[place];
  }
  return function;
}

void register_forwarding(py::module_& module) { module.def("forwarder_to", forwarder_to); }

}  // namespace gpuprobe::python
