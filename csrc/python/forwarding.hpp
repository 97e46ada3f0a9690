// Functions for ctypes that make one of the driver's as a plain call.
//
// Clients such as nvitop call what the drop-in's `_nvmlGetFunctionPointer` gives, and ctypes would
// give up the GIL for each. It keeps the GIL for these.
#pragma once

namespace gpuprobe::python {

// What that function forwards to; or itself, if it is none of ours.
void* target_of(void* function);

}  // namespace gpuprobe::python
