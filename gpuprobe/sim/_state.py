"""The layout of csrc/sim/state.hpp. The library refuses a file of any other size."""

from ctypes import Structure, c_char, c_int32, c_int64
from typing import Any

MOST_CALLS = 512
MOST_GPUS = 64
MOST_SLICES = 7
MOST_PROCESSES = 512
TEXT_SIZE = 96
HANG = -1

Text = c_char * TEXT_SIZE
Faults = c_int32 * MOST_CALLS


def _numbers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names.split()]


class Part(Structure):
    _fields_ = (
        ("uuid", Text),
        ("name", Text),
        *_numbers("memory_total memory_used memory_reserved gpu_instance compute_instance"),
    )


class Meter(Structure):
    _fields_ = _numbers("milliwatts millijoules since_ns")


class Gpu(Structure):
    _fields_ = (
        ("whole", Part),
        ("slices", Part * MOST_SLICES),
        *_numbers("mig_enabled minor capability_major capability_minor speed gpu_util memory_util"),
        *_numbers("temperature sm_clock memory_clock fan_speed power_limit"),
        ("meters", Meter * 2),
        *_numbers("meter lost"),
        ("faults", Faults),
    )


class Process(Structure):
    _fields_ = (*_numbers("pid gpu slot used_memory graphics"), ("name", Text))


class Node(Structure):
    _fields_ = (
        *_numbers("ended"),
        ("driver_version", Text),
        *_numbers("cuda_version gpu_count process_count processes_to_come counting quirk"),
        ("calls", c_int64 * MOST_CALLS),
        ("latency_ns", c_int64 * MOST_CALLS),
        ("faults", Faults),
        ("gpus", Gpu * MOST_GPUS),
        ("processes", Process * MOST_PROCESSES),
    )
