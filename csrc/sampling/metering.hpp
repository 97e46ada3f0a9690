// The reads that keep a device's energy meter going. They run on its worker.
#pragma once

#include "reading/plan.hpp"

namespace gpuprobe::sampling {

// Gives the meter the power, unless that is costly to read.
void feed_meter(reading::Device& device);

// The higher of the limit in force and the default, as feed_meter() last read them; or NaN.
double known_power_limit(const reading::Device& device);

// For the end of a window, whose sampler may tick seldom.
void refresh_meter(reading::Device& device);

// The same, before it reads the counter.
void prepare_meter(reading::Device& device);

}  // namespace gpuprobe::sampling
