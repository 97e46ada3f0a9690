// Hints for the few functions whose every nanosecond shows. Left alone, the compiler stops inlining
// once a unit has grown as large as ours.
#pragma once

#ifdef __GNUC__
#define GPUPROBE_HOT [[gnu::flatten]]  // Inlines all that it calls, but for what is cold.
#define GPUPROBE_COLD [[gnu::noinline, gnu::cold]]
#define GPUPROBE_APART [[gnu::noinline]]  // Not cold, but not for inlining into what is hot.
#else
#define GPUPROBE_HOT
#define GPUPROBE_COLD
#define GPUPROBE_APART
#endif
