"""Settings that trade freshness for speed in unchanged programs. Both are off by default."""

from __future__ import annotations

from .._core import Plan, check_seconds, drop_recent_values
from . import _driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from .._metric_names import MetricName

# By function, less `nvmlDeviceGet`: the metrics that one call answers...
_TOGETHER = {
    "MemoryInfo MemoryInfo_v2": "memory_used memory_free",
    "UtilizationRates": "gpu_util memory_util",
    "PowerUsage": "power",
    "TotalEnergyConsumption": "energy",
    "Temperature TemperatureV": "temperature",
    "EnforcedPowerLimit": "power_limit",
    "FanSpeed FanSpeed_v2": "fan_speed",
    "PerformanceState": "pstate",
    "EncoderUtilization": "encoder_util",
    "DecoderUtilization": "decoder_util",
    "CurrPcieLinkGeneration": "pcie_generation",
    "CurrPcieLinkWidth": "pcie_width",
    "PcieReplayCounter": "pcie_replays",
    "CurrentClocksEventReasons CurrentClocksThrottleReasons": "clock_reasons",
}
# ...or the one that each value of its argument selects.
_BY_ARGUMENT = {
    "ClockInfo": ("", "sm_clock", "memory_clock"),
    "MaxClockInfo": ("", "sm_clock_max"),
    "PcieThroughput": ("pcie_tx", "pcie_rx"),
}


def configure(
    max_age: float | Mapping[MetricName, float] | None = None, keep_open: bool | None = None
) -> None:
    """Change the settings that are given, for this process and its forks.

    Args:
        max_age: Seconds for which a reading is given again without asking the driver: one number,
            or a dict by metric. 0 turns that off. Metrics that share a driver call share the
            strictest.
        keep_open: Hold NVML between the program's shutdowns and inits. That blocks a GPU reset
            until it is turned off. Calls after the last nvmlShutdown succeed, where pynvml would
            raise Uninitialized.
    """
    if keep_open not in (None, True, False):
        raise ValueError(f"keep_open is True or False, not {keep_open!r}.")
    if max_age is not None:
        limits = _limits(max_age)
        _driver.max_ages.clear()
        drop_recent_values()
        _driver.max_ages.update(limits)
    if keep_open is not None:
        _driver.set_keep_open(keep_open)


def _limits(max_age: float | Mapping[str, float]) -> dict[str, float | tuple[float, ...]]:
    limits: dict[str, float | tuple[float, ...]] = {}
    if not hasattr(max_age, "keys"):
        functions = " ".join([*_TOGETHER, *_BY_ARGUMENT]).split()
        limits = dict.fromkeys(functions, check_seconds("max_age", max_age))
    elif given := {name: check_seconds("max_age", age) for name, age in dict(max_age).items()}:  # type: ignore[arg-type]
        known = [
            *" ".join(_TOGETHER.values()).split(),
            *filter(None, sum(_BY_ARGUMENT.values(), ())),
        ]
        Plan(tuple(given))  # It names the nearest to a misspelt metric.
        if others := [name for name in given if name not in known]:
            raise ValueError(
                f"The drop-in cannot keep {others[0]}. Choose from: {', '.join(known)}."
            )
        for names, metrics in _TOGETHER.items():
            strictest = min((given[name] for name in metrics.split() if name in given), default=0.0)
            limits |= dict.fromkeys(names.split(), strictest)
        for function, selected in _BY_ARGUMENT.items():
            if any(ages := tuple(given.get(name, 0.0) for name in selected)):
                limits[function] = ages
    return {f"nvmlDeviceGet{function}": limit for function, limit in limits.items() if limit}
