// _core.XidQueue, the native half of gpuprobe.Events.
#pragma once

#include <memory>

#include "reading/events.hpp"

namespace gpuprobe::python {

// Python's share of a queue. A timeline's threads have one too.
struct SharedXids {
  std::shared_ptr<reading::XidQueue> native;
};

}  // namespace gpuprobe::python
