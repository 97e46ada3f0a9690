// _core.XidQueue, the native half of gpuprobe.Events.
#pragma once

#include <memory>

#include "engine/events.hpp"

namespace gpuprobe::python {

// Python's share of a queue. A timeline's threads have one too.
struct SharedXids {
  std::shared_ptr<engine::XidQueue> native;
};

}  // namespace gpuprobe::python
