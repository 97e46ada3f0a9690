"""The layout of csrc/sim/state.hpp. The library refuses a file of any other size."""

from ctypes import Structure, c_char, c_double, c_int32, c_int64, c_ubyte, c_uint32
from typing import Any

MOST_CALLS = 512
MOST_GPUS = 128
MOST_SLICES = 7
MOST_PROCESSES = 8192
MOST_XIDS = 65536
MOST_SENSORS = 160
MOST_ARGUMENTS = 4
ECC_LOCATIONS = 8
MOST_IDS = 512
MOST_LEVELS = 2048
MOST_LINKS = 36
MASK_WORDS = 128
HISTORIES = 3
TEXT_SIZE = 96
COMMAND_SIZE = 1024

HANG = -1
SWITCH, UNKNOWN_END = -1, -2
ABSENT, HAS_VALUE = 0, -1
COMPUTE, GRAPHICS, MPS = 1, 2, 4

Text = c_char * TEXT_SIZE
Faults = c_int32 * MOST_CALLS


def _numbers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names.split()]


class Sensor(Structure):
    _fields_ = (("value", c_double), *_numbers("state step_ns span_ns history"))


class Wire(Structure):
    _fields_ = (*_numbers("sensor value_type"), ("scale", c_double))


class Part(Structure):
    _fields_ = (
        ("uuid", Text),
        ("name", Text),
        *_numbers("memory_status memory_total memory_used memory_reserved lacks_reserved"),
        *_numbers("memory_slack memory_unexplained gpu_instance compute_instance"),
        ("sensors", Sensor * MOST_SENSORS),
    )


class Level(Structure):
    _fields_ = (("value", c_double), ("integral", c_double), *_numbers("since_ns"))


class History(Structure):
    _fields_ = (("levels", Level * MOST_LEVELS), *_numbers("count"))


class Pair(Structure):
    _fields_ = (*_numbers("pcie_level bars_p2p bars_nvlink"),)


class Wiring(Structure):
    _fields_ = (
        ("cpus", c_int64 * MASK_WORDS),
        ("numa_nodes", c_int64 * MASK_WORDS),
        *_numbers("own_numa_node"),
        ("ends", c_int64 * MOST_LINKS),
        ("pairs", Pair * MOST_GPUS),
        ("cluster", c_ubyte * 16),
        *_numbers("clique"),
    )


class Gpu(Structure):
    _fields_ = (
        ("whole", Part),
        ("slices", Part * MOST_SLICES),
        *_numbers("mig_enabled"),
        *((name, Text) for name in ("bus_id", "serial", "vbios")),
        *_numbers("pci_device_id pci_subsystem_id minor capability_major capability_minor speed"),
        *_numbers("is_made_up wake_ns phase_ns"),
        ("histories", History * HISTORIES),
        ("energy_offset", c_double),
        ("energy_gain", c_double),
        ("wiring", Wiring),
        *_numbers("lost"),
        ("faults", Faults),
    )


class Process(Structure):
    _fields_ = (
        *_numbers("pid gpu slot used_memory charged gpu_util lists"),
        ("name", c_char * COMMAND_SIZE),
    )


class Xid(Structure):
    _fields_ = tuple(
        (n, c_uint32) for n in ("gpu", "code", "event_type", "gpu_instance", "compute_instance")
    )


class DriverLock(Structure):
    _fields_ = (*_numbers("is_on readiness"), ("mutex", c_int64 * 8))


class Node(Structure):
    _fields_ = (
        *_numbers("ended"),
        ("driver_version", Text),
        *_numbers("cuda_version gpu_count process_count processes_to_come counting quirk"),
        *_numbers("writes_wide_records confidential_mode"),
        ("lock", DriverLock),
        ("getters", Wire * MOST_ARGUMENTS * MOST_CALLS),
        ("fields", Wire * MOST_IDS),
        ("gpm_metrics", Wire * MOST_IDS),
        ("ecc_counters", Wire * (4 * ECC_LOCATIONS)),
        ("calls", c_int64 * MOST_CALLS),
        ("latency_ns", c_int64 * MOST_CALLS),
        ("field_latency_ns", c_int64 * MOST_IDS),
        *_numbers("held_ns"),
        ("faults", Faults),
        ("gpus", Gpu * MOST_GPUS),
        ("processes", Process * MOST_PROCESSES),
        *_numbers("xid_count"),
        ("xids", Xid * MOST_XIDS),
    )
