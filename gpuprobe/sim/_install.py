"""Writes a description of a machine into a simulation's state."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from uuid import UUID

from . import _libraries, _sensors, _state
from ._cards import CARDS, GpuSpec
from ._devices import encode, made_up_uuid
from ._gpu import SimulatedGpu
from ._slices import MIB, fill, install_slices, shortened
from ._wiring import LEVELS, SWITCH, Wiring
from .nodes import Node

MARK = " (simulated)"

_CUDA_BY_DRIVER = {0: 11000, 470: 11040, 525: 12000, 535: 12020, 570: 12080, 580: 13000}
_FIRST_PID = 5_000_000  # Above Linux's highest, so that no client finds a real process.
_FIRST_BUS = 0x18
_EVENT_TYPES = 0xFF9F  # What an H100 supports on driver 580.
_UNAVAILABLE = 0x4000
_BEFORE_TURING = ("l1_cache", "l2_cache", "register_file", "texture_memory", "cbu")
_H100_PCI_IDS = 0x233010DE, 0x16C110DE  # Of the device and of the board.


def install(raw: _state.Node, node: Node, wirings: Sequence[Wiring]) -> None:
    version = _libraries.parse_version(node.driver)
    raw.driver_version = encode(node.driver)
    usual_cuda = max(cuda for first, cuda in _CUDA_BY_DRIVER.items() if first <= version[0])
    raw.cuda_version = node.cuda_version or usual_cuda
    raw.writes_wide_records = (535, 43) <= version < (535, 98)
    raw.gpu_count = len(node.gpus)
    _sensors.connect(raw, version)
    for index, spec in enumerate(node.gpus):
        gpu = SimulatedGpu(raw, index)
        _install_wiring(gpu, index, spec, wirings[index])
        _install_gpu(gpu, index, spec, version[0])


def _install_wiring(gpu: SimulatedGpu, index: int, spec: GpuSpec, wiring: Wiring) -> None:
    raw = gpu._gpu.wiring
    _set_bits(raw.cpus, wiring.cpus)
    _set_bits(raw.numa_nodes, wiring.numa_nodes)
    raw.own_numa_node = -1 if wiring.own_numa_node is None else wiring.own_numa_node
    codes: dict[object, int] = {SWITCH: _state.SWITCH, None: _state.UNKNOWN_END}
    ends = [codes.get(end, end) for end in wiring.nvlinks]
    raw.ends[:] = ends + [_state.UNKNOWN_END] * (_state.MOST_LINKS - len(ends))
    for other in range(gpu._node.gpu_count):
        level = 0 if other == index else LEVELS.get(wiring.pcie.get(other, ""), -1)
        raw.pairs[other] = _state.Pair(level, other in wiring.no_p2p, other in wiring.no_nvlink)
    if wiring.fabric:
        raw.cluster[:], raw.clique = UUID(wiring.fabric[0]).bytes, wiring.fabric[1]
    if (count := max(spec.card.nvlinks, len(ends))) and not spec.is_measured:
        gpu.nvlink_count, gpu.nvlinks_up, gpu.nvlinks_down = count, len(ends), count - len(ends)
        gpu.nvlinks_to_switch = ends.count(_state.SWITCH)
        gpu.nvlink_flit_errors = gpu.nvlink_data_errors = 0
        gpu.nvlink_replays = gpu.nvlink_recoveries = 0


def _set_bits(words: list[int], numbers: Collection[int]) -> None:
    for number in numbers:
        words[number // 64] |= 1 << number % 64


def _install_gpu(gpu: SimulatedGpu, index: int, spec: GpuSpec, driver: int) -> None:
    card, raw = spec.card, gpu._gpu
    raw.minor = index if spec.minor is None else spec.minor
    raw.capability_major, raw.capability_minor = card.compute_capability or (-1, -1)
    raw.speed = card.speed
    bus_id = f"00000000:{_FIRST_BUS + index:02X}:00.0"
    raw.bus_id = encode(bus_id if spec.pci_bus_id is None else spec.pci_bus_id)
    raw.pci_device_id, raw.pci_subsystem_id = _pci_ids(spec)
    raw.phase_ns = index * 37_000_000
    raw.whole.memory_total = card.memory or -1
    gpu.uuid = spec.uuid or made_up_uuid("GPU", card.name, index)
    gpu.name = shortened(card.name.removesuffix(MARK), len(MARK)) + MARK
    gpu.event_types = _EVENT_TYPES if driver >= 565 else _EVENT_TYPES & ~_UNAVAILABLE
    raw.energy_gain = 1
    gpu.mig_mode_pending = 0 if raw.capability_major >= 8 else None

    if spec.is_measured:
        install_slices(gpu, spec.slices)
    else:
        _make_up_readings(gpu, index, spec, driver)
        raw.is_made_up = True
        gpu.partition(spec.slices)
        if spec.load and "memory_used" not in spec.readings and "memory_free" not in spec.readings:
            size = gpu.memory_used - (index + 1) * MIB
            pid, share = _FIRST_PID + index, round(100 * spec.load)
            gpu._list_process(pid, size, "python", _state.COMPUTE, size, False, share)
    fill(gpu, spec)

    if spec.fault == _state.HANG:
        gpu.hang()
    elif spec.fault == 15:
        gpu.lost = True
    elif spec.fault:
        gpu.fail(None, spec.fault)


def _pci_ids(spec: GpuSpec) -> tuple[int, int]:
    """A card that has been given another top clock is no longer NVIDIA's own board."""
    is_stock = spec.card == CARDS["H100"] and "sm_clock_max" not in spec.readings
    is_left_to_us = spec.pci_device_id == GpuSpec.pci_device_id
    return _H100_PCI_IDS if is_stock and is_left_to_us else (spec.pci_device_id, 0)


def _ecc_counters(*parts: str) -> str:
    return " ".join(name for name in _sensors.SENSORS if name.endswith(parts))


def _make_up_readings(gpu: SimulatedGpu, index: int, spec: GpuSpec, driver: int) -> None:
    """Plausible for the card and the driver. No two GPUs read alike, so a wrong one is noticed."""
    card, load = spec.card, spec.load
    major, minor = card.compute_capability or (0, 0)
    is_in_datacentre = not card.has_fan and card.memory is not None
    is_turing_or_later = (major, minor) >= (7, 5)
    watts = card.power_limit * (0.1 + 0.85 * load) + index
    clock = 1410 if load else 345
    temperature = 30 + round(45 * load) + index % 8
    generation = {8: 4}.get(major, 5 if major > 8 else 3)
    # Each group, and whether this GPU has it.
    groups: list[tuple[bool, str, float]] = [
        (True, "gpu_util", round(100 * load)),
        (True, "memory_util", round(60 * load)),
        (True, "encoder_util decoder_util pcie_replays power_throttle_time", 0),
        (True, "power", watts),
        (driver >= 530, "power_instant", watts),
        (driver >= 530 and (major, minor) > (8, 0), "power_average", watts),
        (major >= 7, "energy", 0),
        (True, "power_limit power_limit_requested power_limit_default", card.power_limit),
        (True, "power_limit_min", card.power_limit // 2),
        (True, "power_limit_max", card.power_limit),
        (True, "power_management", 1),
        (True, "temperature", temperature),
        (True, "temperature_shutdown", 92),
        (True, "temperature_slowdown", 89),
        (True, "temperature_max", 87),
        (is_in_datacentre and minor == 0, "memory_temperature", temperature + 6),
        (is_in_datacentre and minor == 0, "memory_temperature_max", 95),
        (True, "persistence_mode", 1),
        (card.has_fan, "fan_speed", 30),
        (True, "pstate", 0 if load else 8),
        (True, "sm_clock graphics_clock video_clock", clock),
        (True, "sm_clock_max graphics_clock_max video_clock_max", 1410),
        (True, "memory_clock memory_clock_max", 1593),
        (is_in_datacentre, "application_graphics_clock application_graphics_clock_default", 1410),
        (is_in_datacentre, "application_memory_clock application_memory_clock_default", 1593),
        (True, "clock_reasons", 0 if load else 1),
        (driver >= 570, "recovery_action", 0),
        (driver >= 575, "thermal_throttle_time power_brake_time", 0),
        (True, "compute_mode power_source display_mode display_active", 0),
        (is_in_datacentre, "ecc_mode ecc_mode_pending", 1),
        (is_in_datacentre, "inforom_corrupt", 0),
        (is_in_datacentre and major >= 8, "sram_threshold_exceeded repair_pending", 0),
        (is_in_datacentre and major >= 9, "fabric_state", 3),
        (is_in_datacentre and major >= 9, "fabric_summary", 1),
        (True, "pcie_generation pcie_generation_max", generation),
        (True, "pcie_width pcie_width_max", 16),
        (True, "pcie_tx", (round(400 * load) + index) * MIB),
        (True, "pcie_rx", (round(2000 * load) + index) * MIB),
        (is_in_datacentre, "ecc_corrected ecc_uncorrected", 0),
        (is_in_datacentre, "ecc_corrected_aggregate_total ecc_uncorrected_aggregate_total", 0),
        (is_in_datacentre, _ecc_counters("dram"), 0),
        (is_in_datacentre and is_turing_or_later, _ecc_counters("sram"), 0),
        (is_in_datacentre and not is_turing_or_later, _ecc_counters(*_BEFORE_TURING), 0),
        (major >= 8, "confidential_not_ready", 0),
        (is_in_datacentre and major >= 8, "remapped_corrected remapped_uncorrected", 0),
        (is_in_datacentre and major >= 8, "remap_pending remap_failed", 0),
        (is_in_datacentre and major < 8, "retirement_pending retired_pages", 0),
        (major >= 9, "graphics_active", round(100 * load)),
        (major >= 9, "sm_active", round(90 * load)),
        (major >= 9, "sm_occupancy", round(40 * load)),
        (major >= 9, "tensor_active", round(50 * load)),
        (major >= 9, "dram_active", round(30 * load)),
        (major >= 9 and is_in_datacentre, "nvlink_rx nvlink_tx", round(20_000 * load) * MIB),
    ]
    for is_present, names, value in groups:
        for name in names.split() if is_present else ():
            setattr(gpu, name, value)
    gpu.serial = f"{1_650_000_000_000 + index}" if is_in_datacentre else None
    gpu.vbios = f"{10 * major + minor}.00.00.00.01"
    gpu._part.memory_reserved = 480 * MIB
    gpu._part.memory_used = (round((card.memory or 0) * load / MIB * 0.95) + index + 1) * MIB
