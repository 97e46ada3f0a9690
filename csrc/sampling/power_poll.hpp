// The reads that keep a device's power history going. They run on its worker.
#pragma once

#include "reading/device.hpp"

namespace gpuprobe::sampling {

// Seconds. Often enough to tell when the sensors take their steps.
constexpr double kPowerInterval = 0.02;

// It does nothing if another sampler or a window has just done it, unless the power has been read
// since and has changed.
void poll_power(reading::Device& device);

}  // namespace gpuprobe::sampling
