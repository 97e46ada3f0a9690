"""Refuses a dump that has lost lines, since what is lost may have told of a fault."""

from __future__ import annotations

from typing import NamedTuple
from xml.etree.ElementTree import Element

from ._dump_values import damaged, number_of, text_of

# The simulator reads none of these, so a dump that has one is nvidia-smi's and not written by hand.
_PRINTED_ONLY = frozenset(
    """product_brand accounting_mode driver_model multigpu_board board_id gpu_operation_mode
    bar1_memory_usage encoder_stats fbc_stats max_customer_boost_clocks clock_policy
    accounted_processes capabilities""".split()  # noqa: SIM905
)
_NEWEST = 619  # A later driver may have dropped or renamed what has not always been there.


class _Part(NamedTuple):
    """Each of `tags` is in `section`, under one of the names that `|` parts.

    That holds from the driver `first` to `last`, and only beside `given`, where that is set.
    """

    section: str
    tags: str
    first: int = 0
    last: int = _NEWEST
    given: str = "."


_REASONS = """gpu_idle applications_clocks_setting sw_power_cap hw_slowdown hw_thermal_slowdown
    hw_power_brake_slowdown sync_boost sw_thermal_slowdown""".split()  # noqa: SIM905
_COUNTERS = ("sw_power_cap", "sw_therm_slowdown", "hw_therm_slowdown", "hw_power_brake")
_CLOCKS = "graphics_clock sm_clock mem_clock video_clock"
_PERIODS = ("ecc_errors/volatile", "ecc_errors/aggregate")
_PARITY = "ecc_errors/*/sram_uncorrectable_parity"
_HEALTH = "fabric/health"

# A section's own part comes before it, since a section that is absent needs nothing.
_PARTS = [
    _Part(".", "product_name persistence_mode serial uuid minor_number vbios_version"),
    _Part(".", "inforom_version pci fan_speed performance_state"),
    _Part(".", "clocks_event_reasons|clocks_throttle_reasons fb_memory_usage compute_mode"),
    _Part(".", "utilization ecc_mode ecc_errors temperature gpu_power_readings|power_readings"),
    _Part(".", "clocks max_clocks processes"),
    _Part(".", "display_mode display_active retired_pages", 418),
    _Part(".", "applications_clocks default_applications_clocks", 418),
    _Part(".", "mig_mode remapped_rows", 450),
    _Part(".", "product_architecture", 515),
    _Part(".", "fabric", 525),
    _Part(".", "gpu_reset_status", 535, 574),
    _Part(".", "gpu_recovery_action capabilities", 570),
    _Part(".", "display_attached clocks_event_reasons_counters", 580),
    _Part("mig_mode", "current_mig pending_mig"),
    _Part("mig_devices/mig_device", "gpu_instance_id compute_instance_id fb_memory_usage"),
    _Part("mig_devices/mig_device/fb_memory_usage", "total used free"),
    _Part("mig_devices/mig_device/fb_memory_usage", "reserved", 535),
    _Part("mig_devices/mig_device", "device_attributes/shared/multiprocessor_count"),
    _Part("inforom_version", "img_version"),
    _Part("vgpu_software_licensed_product", "license_status"),
    _Part("gpu_reset_status", "reset_required drain_and_reset_recommended"),
    _Part("pci", "pci_device_id pci_bus_id pci_sub_system_id pci_gpu_link_info"),
    _Part("pci", "replay_counter tx_util rx_util"),
    _Part("pci/pci_gpu_link_info", "pcie_gen/max_link_gen pcie_gen/current_link_gen"),
    _Part("pci/pci_gpu_link_info", "link_widths/max_link_width link_widths/current_link_width"),
    *(
        _Part(f"{prefix}s", " ".join(f"{prefix}_{reason}" for reason in _REASONS), 418)
        for prefix in ("clocks_event_reason", "clocks_throttle_reason")
    ),
    _Part(
        "clocks_event_reasons_counters",
        " ".join(f"clocks_event_reasons_counters_{name}" for name in _COUNTERS),
    ),
    _Part("fb_memory_usage", "total used free"),
    _Part("fb_memory_usage", "reserved", 515),
    _Part("utilization", "gpu_util memory_util encoder_util decoder_util"),
    _Part("ecc_mode", "current_ecc pending_ecc"),
    _Part("ecc_errors", "volatile aggregate"),
    *(
        part
        for period in _PERIODS
        for part in (
            _Part(period, "sram_correctable|single_bit dram_correctable|single_bit"),
            _Part(period, "sram_uncorrectable|sram_uncorrectable_parity|double_bit"),
            _Part(period, "dram_uncorrectable|double_bit"),
            _Part(period, "sram_uncorrectable_secded", given=_PARITY),
            _Part(f"{period}/single_bit", "device_memory total"),
            _Part(f"{period}/double_bit", "device_memory total"),
        )
    ),
    _Part("ecc_errors/aggregate", "sram_threshold_exceeded", given=_PARITY),
    _Part("ecc_errors", "channel_repair_pending tpc_repair_pending", 580, given=_PARITY),
    _Part("ecc_errors", "unrepairable_memory", 590, given=_PARITY),
    _Part("retired_pages", "multiple_single_bit_retirement double_bit_retirement"),
    _Part("retired_pages", "pending_retirement|pending_blacklist"),
    _Part("retired_pages/multiple_single_bit_retirement", "retired_count"),
    _Part("retired_pages/double_bit_retirement", "retired_count"),
    _Part("remapped_rows", "remapped_row_corr remapped_row_unc"),
    _Part("remapped_rows", "remapped_row_pending remapped_row_failure"),
    _Part("temperature", "gpu_temp memory_temp"),
    *(
        _Part("temperature", f"{tag}_threshold|{tag}_tlimit_threshold", 418, 599)
        for tag in ("gpu_temp_max", "gpu_temp_slow", "gpu_temp_max_gpu", "gpu_temp_max_mem")
    ),
    _Part("power_readings", "power_draw power_limit default_power_limit enforced_power_limit"),
    _Part("power_readings", "power_management min_power_limit max_power_limit"),
    _Part("gpu_power_readings", "power_draw|average_power_draw power_draw|instant_power_draw"),
    _Part("gpu_power_readings", ".//current_power_limit .//requested_power_limit", 535),
    _Part("gpu_power_readings", ".//default_power_limit min_power_limit max_power_limit", 535),
    _Part("clocks", _CLOCKS),
    _Part("max_clocks", _CLOCKS),
    _Part("applications_clocks", "graphics_clock mem_clock"),
    _Part("default_applications_clocks", "graphics_clock mem_clock"),
    _Part("fabric", "state status"),
    _Part("fabric", "cliqueId clusterUuid health", 570),
    _Part(_HEALTH, "bandwidth route_recovery_in_progress route_unhealthy", 570),
    _Part(_HEALTH, "access_timeout_recovery", 570),
    _Part(_HEALTH, "summary incorrect_configuration", 580),
    _Part("processes/process_info", "pid type process_name used_memory"),
    _Part("processes/process_info", "gpu_instance_id compute_instance_id", 470),
]


def check(log: Element, driver: str | None, unreached: int) -> None:
    """`unreached` is the number of GPUs for which nvidia-smi printed an error instead."""
    gpus = log.findall("gpu")
    _check_count(log, len(gpus), unreached)
    if not any(child.tag in _PRINTED_ONLY for gpu in gpus for child in gpu):
        return
    for tag in ("attached_gpus", "driver_version|kmd_version"):
        _require(log, tag)
    version = int(driver.partition(".")[0]) if driver else 0
    for gpu in gpus:
        _check_slices(gpu)
        for part in _PARTS:
            is_due = not part.first or part.first <= version <= part.last
            if is_due and gpu.find(part.given) is not None:
                # One with a value, such as N/A, has no lines of its own.
                for section in (each for each in gpu.findall(part.section) if _is_open(each)):
                    for tag in part.tags.split():
                        _require(section, tag)


def _is_open(section: Element) -> bool:
    return len(section) > 0 or not (section.text or "").strip()


def _require(section: Element, names: str) -> None:
    copies = next(filter(None, map(section.findall, names.split("|"))), None)
    if not copies:
        lost = names.partition("|")[0].removeprefix(".//")
        cause = f"begins <{section.tag}>, which lacks <{lost}>: lines have been cut out or changed"
        raise damaged(section.get("line"), cause)
    for copy in copies[1:]:
        if not len(copy) and text_of(copy, ".") != text_of(copies[0], "."):
            cause = f"gives <{copy.tag}> a second value: lines before it have been cut out"
            raise damaged(copy.get("line"), cause)


def _check_slices(gpu: Element) -> None:
    parts = gpu.findall("mig_devices/mig_device")
    for position, part in enumerate(parts):
        if (number_of(part, "index") or 0) > position:
            raise damaged(part.get("line"), "begins a MIG device, and one before it is cut out")
        for extra in part.findall("fb_memory_usage")[1:]:
            raise damaged(extra.get("line"), "is another MIG device's, whose start is cut out")
    instances = {None, *(number_of(part, "gpu_instance_id") for part in parts)}
    for process in gpu.findall("processes/process_info") if parts else ():
        if number_of(process, "gpu_instance_id") not in instances:
            raise damaged(process.get("line"), "begins a process whose MIG device is cut out")


def _check_count(log: Element, held: int, unreached: int) -> None:
    declared = number_of(log, "attached_gpus")
    if declared is None or held <= declared <= held + unreached:
        return
    # A real machine's dump, from driver 535, declares as many as its one GPU has MIG slices.
    if held == 1 and declared == len(log.findall("gpu/mig_devices/mig_device")):
        return
    cause = f"declares {text_of(log, 'attached_gpus')} GPUs, and it holds {held}"
    hint = ": it is cut, or made with -i, after which that number must be corrected"
    raise damaged(log.findall("attached_gpus")[0].get("line"), cause + hint * (held < declared))
