"""The rules of health: one table of pure functions over a GPU's readings.

A false alarm gets a good node drained. So nothing here looks at what is normal: low clocks or a
slow link at idle, or lifetime totals of replays and of throttle time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter

from .advice import COOLING, FABRIC, LINKS, REPLACE, RESET, SENSOR
from .codes import Code
from .results import FAILING, NOTE, WARNING, Finding, Severity

Values = Mapping[str, float]

IDLE = 0x1  # Among the clocks event reasons.
MOST_OVERSHOOT = 1.5  # Times its limit. A real card's power passes that for milliseconds at most.

# NVML's clocks event reasons.
POWER_CAP, SLOWDOWN, HEAT, BRAKE = 0x4, 0x8, 0x20 | 0x40, 0x80
HARDWARE_HEAT = 0x40
COOL = 60  # °C. No card slows down for its own heat below this, but a laptop's firmware can.

_BUSY = 90  # Percent.
_RECOVERIES = {
    1: "a reset of the GPU",
    2: "a reboot of the node",
    3: "peer-to-peer traffic to be drained",
    4: "its work to be drained, and then a reset",
    5: "its IMEX domain to be recovered",
    6: "a reset of its PCIe bus",
    7: "a reboot of the system",
}
_SUPPLIES = {1: " It runs on a battery.", 2: " Its power supply is too small."}
_NOT_STARTED, _IN_PROGRESS, _COMPLETED = 1, 2, 3  # The fabric's states.
_UNHEALTHY, _LIMITED = 2, 3  # Its summaries.
_MOST_RETIRED = 62  # A card has room to retire 64 pages.
_HOTTEST = 125  # °C. Every card has shut down by then.


class Rule:
    """The parameters of `applies` name the metrics that it needs. The others get all readings."""

    def __init__(
        self,
        code: Code,
        severity: Severity,
        applies: Callable[..., object],
        says: Callable[[Values], str],
        action: str | Callable[[Values], str],
        unless: Callable[[Values], bool] = lambda v: False,
    ) -> None:
        self.code, self.severity, self.action = code, severity, action
        self.applies, self.says, self.unless = applies, says, unless
        self.needs = applies.__code__.co_varnames[: applies.__code__.co_argcount]
        self.pick = itemgetter(*self.needs)


def _clock(v: Values) -> str:
    if "sm_clock" not in v or "sm_clock_max" not in v:
        return ""
    return f" The SM clock is {v['sm_clock']:.0f} of {v['sm_clock_max']:.0f} MHz."


def _heat(v: Values) -> str:
    return f" The die is at {v['temperature']:.0f} °C." if "temperature" in v else ""


def _is_cool(v: Values) -> bool:
    hottest = max(v.get("temperature", COOL), v.get("memory_temperature", 0))
    return hottest < COOL and not int(v["clock_reasons"]) & HARDWARE_HEAT


def _thermal_cause(v: Values) -> str:
    if not _is_cool(v):
        celsius = v.get("memory_temperature", 0)
        memory = f" The memory is at {celsius:.0f} °C." * (
            celsius >= COOL > v.get("temperature", 0)
        )
        return f"Heat is holding the clocks down.{_heat(v)}{memory}"
    supply = _SUPPLIES.get(int(v.get("power_source", 0)), "")
    return f"The platform is holding the clocks down, in the name of heat.{_heat(v)}{supply}"


def _fabric_faults(mask: float, names: Mapping[int, str]) -> str:
    """`names` is by the place of two bits in NVML's health mask, which are 1 for a fault."""
    return ", ".join(name for shift, name in names.items() if int(mask) >> shift & 3 == 1)


def _fabric_breaks(fabric_health: float) -> str:
    is_misconfigured = int(fabric_health) >> 8 & 15 > 1
    unhealthy = _fabric_faults(fabric_health, {4: "an unhealthy route"})
    return ", ".join(filter(None, [unhealthy, "a wrong configuration" * is_misconfigured]))


def _fabric_warnings(fabric_health: float) -> str:
    names = {0: "degraded bandwidth", 2: "a route in recovery", 6: "a recovery from a timeout"}
    return _fabric_faults(fabric_health, names)


def _is_power_impossible(v: Values) -> bool:
    limit = max(v.get("power_limit", 0), v.get("power_limit_default", 0))
    return v.get("power", 0) > MOST_OVERSHOOT * limit > 0


def _is_slowed_by_its_power_limit(v: Values) -> bool:
    # A healthy H100 drops to 57% of its top clock at its default power limit, so a lower limit
    # explains less than half. It does not explain less than a quarter.
    is_capped = bool(int(v.get("clock_reasons", 0)) & POWER_CAP)
    is_at_limit = v.get("power", 0) >= 0.9 * v.get("power_limit", float("inf"))
    return is_capped and is_at_limit and v["sm_clock"] >= v["sm_clock_max"] / 4


RULES = (
    Rule(
        "recovery_action",
        FAILING,
        lambda recovery_action: recovery_action,
        lambda v: (
            "The driver asks for "
            + _RECOVERIES.get(int(v["recovery_action"]), "a recovery")
            + f" (recovery action {v['recovery_action']:.0f})."
        ),
        "End its jobs, and do as the driver asks. `dmesg` has the Xid behind it.",
    ),
    Rule(
        "remap_failed",
        FAILING,
        lambda remap_failed: remap_failed,
        lambda v: "A faulty row of memory could not be replaced.",
        REPLACE,
    ),
    Rule(
        "remap_pending",
        FAILING,
        lambda remap_pending: remap_pending,
        lambda v: "A faulty row of memory waits to be replaced.",
        RESET,
    ),
    Rule(
        "retirement_pending",
        FAILING,
        lambda retirement_pending: retirement_pending,
        lambda v: "A faulty page of memory waits to be retired.",
        RESET,
    ),
    Rule(
        "ecc_uncorrected",
        FAILING,
        lambda ecc_uncorrected: ecc_uncorrected,
        lambda v: (
            f"Uncorrected memory errors since the driver loaded: {v['ecc_uncorrected']:.0f}. "
            "Its recent results may be wrong."
        ),
        RESET,
    ),
    Rule(
        "retirement_exhausted",
        FAILING,
        lambda retired_pages: retired_pages > _MOST_RETIRED,
        lambda v: f"{v['retired_pages']:.0f} pages of memory are retired, which leaves no room.",
        REPLACE,
    ),
    Rule(
        "sram_threshold_exceeded",
        FAILING,
        lambda sram_threshold_exceeded: sram_threshold_exceeded,
        lambda v: "Its SRAM has had more uncorrected errors than NVIDIA allows.",
        REPLACE,
    ),
    Rule(
        "memory_unrepairable",
        FAILING,
        lambda memory_unrepairable: memory_unrepairable,
        lambda v: "Its memory has a fault that no spare can replace.",
        REPLACE,
    ),
    Rule(
        "repair_pending",
        FAILING,
        lambda repair_pending: repair_pending,
        lambda v: "A faulty memory channel or TPC waits to be replaced.",
        RESET,
    ),
    Rule(
        "confidential_not_ready",
        FAILING,
        lambda confidential_not_ready: confidential_not_ready,
        lambda v: (
            "Confidential computing is on and its GPUs are not ready, so CUDA will not start."
        ),
        "Attest the GPUs, and then set them ready with `nvidia-smi conf-compute -srs 1`.",
    ),
    Rule(
        "fabric_not_started",
        FAILING,
        lambda fabric_state: fabric_state == _NOT_STARTED,
        lambda v: "It has not begun to join the NVSwitch fabric, so CUDA will not start on it.",
        FABRIC,
    ),
    Rule(
        "fabric_failed",
        FAILING,
        lambda fabric_state, fabric_status: fabric_state == _COMPLETED and fabric_status,
        lambda v: (
            f"It could not join the NVSwitch fabric (NVML error {v['fabric_status']:.0f}), so CUDA "
            "will not start on it."
        ),
        FABRIC,
    ),
    Rule(
        "fabric_unhealthy",
        FAILING,
        _fabric_breaks,
        lambda v: f"The fabric has {_fabric_breaks(v['fabric_health'])}.",
        FABRIC,
    ),
    Rule(
        "fabric_unfit",
        FAILING,
        lambda fabric_summary: fabric_summary == _UNHEALTHY,
        lambda v: "The driver calls the fabric unhealthy.",
        FABRIC,
        unless=lambda v: bool(_fabric_breaks(v.get("fabric_health", 0))),
    ),
    Rule(
        "fabric_limited",
        WARNING,
        lambda fabric_summary: fabric_summary == _LIMITED,
        lambda v: "The driver says that the fabric has limited capacity.",
        FABRIC,
        unless=lambda v: bool(_fabric_warnings(v.get("fabric_health", 0))),
    ),
    Rule(
        "fabric_in_progress",
        WARNING,
        lambda fabric_state: fabric_state == _IN_PROGRESS,
        lambda v: (
            "It is still joining the NVSwitch fabric. CUDA will not start on it until it has."
        ),
        f"Check again in a minute. If it stays so: {FABRIC}",
    ),
    Rule(
        "fabric_degraded",
        WARNING,
        _fabric_warnings,
        lambda v: f"The fabric has {_fabric_warnings(v['fabric_health'])}.",
        FABRIC,
    ),
    Rule(
        "nvlink_down",
        WARNING,
        # Only a switch is wired to every link: a bridge may use some, and a card may have none.
        lambda nvlinks_down, nvlinks_to_switch: nvlinks_down and nvlinks_to_switch,
        lambda v: f"NVLinks to the NVSwitches that are down: {v['nvlinks_down']:.0f}.",
        LINKS,
    ),
    Rule(
        "vgpu_unlicensed",
        WARNING,
        lambda vgpu_unlicensed: vgpu_unlicensed,
        lambda v: "This vGPU has no licence, so the driver will slow it down.",
        "See `systemctl status nvidia-gridd`, and whether it reaches the licence server.",
    ),
    Rule(
        "inforom_corrupt",
        WARNING,
        lambda inforom_corrupt: inforom_corrupt,
        lambda v: "Its InfoROM is corrupt, so it may forget its faulty memory.",
        "Ask its vendor about flashing it anew.",
    ),
    Rule(
        "power_implausible",
        WARNING,
        lambda power, power_limit: power > MOST_OVERSHOOT * power_limit,
        lambda v: f"{v['power']:.0f} W cannot be true under a limit of {v['power_limit']:.0f} W.",
        SENSOR,
        unless=lambda v: not _is_power_impossible(v),  # The limit may have been lowered just now.
    ),
    Rule(
        "clock_implausible",
        WARNING,
        lambda sm_clock, sm_clock_max: sm_clock > MOST_OVERSHOOT * sm_clock_max > 0,
        lambda v: f"The clock cannot be true.{_clock(v)}",
        SENSOR,
    ),
    Rule(
        "temperature_implausible",
        WARNING,
        lambda temperature: temperature > _HOTTEST,
        lambda v: f"{v['temperature']:.0f} °C cannot be true of a GPU that still runs.",
        SENSOR,
    ),
    Rule(
        "memory_overheating",
        WARNING,
        lambda memory_temperature, memory_temperature_max: (
            memory_temperature > memory_temperature_max
        ),
        lambda v: (
            f"Its memory is at {v['memory_temperature']:.0f} °C, and made for "
            f"{v['memory_temperature_max']:.0f} °C."
        ),
        COOLING,
    ),
    Rule(
        "thermal_slowdown",
        WARNING,
        lambda clock_reasons: int(clock_reasons) & HEAT,
        lambda v: _thermal_cause(v) + _clock(v),
        lambda v: (
            "Check the power source, and the machine's power profile." if _is_cool(v) else COOLING
        ),
    ),
    Rule(
        "power_brake",
        WARNING,
        lambda clock_reasons: int(clock_reasons) & BRAKE,
        lambda v: f"The power brake is holding the clocks down.{_clock(v)}",
        "Check the power supplies and the power cables.",
    ),
    Rule(
        "hardware_slowdown",
        WARNING,
        # Heat and the brake set this bit too, and have their own findings.
        lambda clock_reasons: int(clock_reasons) & (SLOWDOWN | HEAT | BRAKE) == SLOWDOWN,
        lambda v: f"A hardware slowdown is holding the clocks down.{_heat(v)}{_clock(v)}",
        "Check the cooling and the power supplies.",
    ),
    Rule(
        "low_clock",
        WARNING,
        lambda gpu_util, sm_clock, sm_clock_max: gpu_util >= _BUSY and sm_clock < sm_clock_max / 2,
        lambda v: f"It is {v['gpu_util']:.0f}% busy at under half its speed.{_clock(v)}{_heat(v)}",
        "Check its cooling, and see `nvidia-smi -q -d PERFORMANCE,CLOCK` for locked clocks.",
        unless=_is_slowed_by_its_power_limit,
    ),
    Rule(
        "power_capped",
        NOTE,
        lambda clock_reasons: int(clock_reasons) & POWER_CAP,
        lambda v: f"The power limit is holding the clocks down.{_clock(v)}",
        "This is normal under load.",
        unless=_is_power_impossible,
    ),
    Rule(
        "power_limit_lowered",
        NOTE,
        lambda power_limit, power_limit_default: power_limit < power_limit_default,
        lambda v: (
            f"The power limit is {v['power_limit']:.0f} W, and its default "
            f"{v['power_limit_default']:.0f} W."
        ),
        "If that is not meant, raise it with `nvidia-smi -pl`.",
    ),
    Rule(
        "pcie_narrow",
        NOTE,
        lambda pcie_width, pcie_width_max: pcie_width < pcie_width_max,
        lambda v: f"The PCIe link has {v['pcie_width']:.0f} of {v['pcie_width_max']:.0f} lanes.",
        "Many slots have fewer. If this one should not, reseat the card.",
    ),
    Rule(
        "pcie_slow",
        NOTE,
        lambda gpu_util, pcie_generation, pcie_generation_max: (
            gpu_util >= 50 and pcie_generation < pcie_generation_max
        ),
        lambda v: (
            f"The PCIe link is at generation {v['pcie_generation']:.0f} of "
            f"{v['pcie_generation_max']:.0f} while the GPU is busy."
        ),
        "If transfers are slow, check the slot, its riser and the BIOS.",
    ),
    Rule(
        "ecc_corrected",
        NOTE,
        lambda ecc_corrected: ecc_corrected,
        lambda v: f"Corrected memory errors since the driver loaded: {v['ecc_corrected']:.0f}.",
        "Watch whether the count rises quickly.",
    ),
    Rule(
        "rows_remapped",
        NOTE,
        lambda remapped_corrected, remapped_uncorrected: remapped_corrected + remapped_uncorrected,
        lambda v: (
            "Rows of memory that have been replaced by spares: "
            f"{v['remapped_corrected'] + v['remapped_uncorrected']:.0f}."
        ),
        "Watch whether the count rises.",
    ),
    Rule(
        "memory_implausible",
        NOTE,
        lambda memory_used, memory_total: memory_used > memory_total,
        lambda v: "The driver says that more memory is in use than the card has.",
        "Distrust its memory figures. A quota or vGPU layer can give such.",
    ),
    Rule(
        "persistence_off",
        NOTE,
        lambda persistence_mode: not persistence_mode,
        lambda v: "Persistence mode is off, so each first client waits for the GPU to wake.",
        "On a server, start nvidia-persistenced.",
    ),
)


def _needs(*severities: Severity) -> tuple[str, ...]:
    rules = (rule for rule in RULES if rule.severity in severities)
    return tuple(dict.fromkeys(name for rule in rules for name in rule.needs))


FAILING_METRICS = _needs(FAILING)
HEALTH_METRICS = (*_needs(FAILING, WARNING, NOTE), "power_source", "fan_speed", "nvlinks_up")


def bars_work(finding: Finding) -> bool:
    """A GPU that is joining its fabric is only a warning, as each is for a while after a boot."""
    return finding.severity == FAILING or finding.code == "fabric_in_progress"


def judge(values: Values) -> list[Finding]:
    """The gravest first. A rule is passed over if it needs a value that is absent or NaN."""
    known = {name: value for name, value in values.items() if value == value}
    findings = []
    for rule in RULES:
        try:
            needed = rule.pick(known)
        except KeyError:
            continue
        applies = rule.applies(*needed) if type(needed) is tuple else rule.applies(needed)
        if applies and not rule.unless(known):
            verdict = {"code": rule.code, "severity": rule.severity}
            action = rule.action if isinstance(rule.action, str) else rule.action(known)
            findings.append(Finding(**verdict, message=rule.says(known), action=action))
    return findings
