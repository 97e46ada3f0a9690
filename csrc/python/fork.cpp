// On a free-threaded Python, a forked child can inherit pybind11's locks from threads that it does
// not have. pybind11 offers no way to reset them, so this reaches into its internals.
#include <new>

#include "os/host.hpp"
#include "python/bindings.hpp"

namespace gpuprobe::python {

#ifdef Py_GIL_DISABLED
static_assert(PYBIND11_VERSION_HEX < 0x03020000, "See that this pybind11 has no other locks.");

void unlock_pybind11_in_forked_children() {
  static py::detail::internals& internals = py::detail::get_internals();
  os::call_in_forked_children([] {
    using Mutex = py::detail::pymutex;
    new (&internals.mutex) Mutex;
    new (&internals.exception_translator_mutex) Mutex;
    for (std::size_t shard = 0; shard <= internals.instance_shards_mask; ++shard) {
      new (&internals.instance_shards[shard].mutex) Mutex;
    }
  });
}
#else
void unlock_pybind11_in_forked_children() {}
#endif

}  // namespace gpuprobe::python
