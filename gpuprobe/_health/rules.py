"""The rules of health: one table of pure functions over a GPU's readings.

A false alarm gets a good node drained. So nothing here looks at what is normal: low clocks or a
slow link at idle, or lifetime totals of replays and of throttle time.
"""

from __future__ import annotations

from _operator import itemgetter  # Already loaded, unlike operator.

from .results import FAILING, NOTE, WARNING, Finding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    Values = Mapping[str, float]

# NVML's clocks event reasons.
POWER_CAP, SLOWDOWN, HEAT, BRAKE = 0x4, 0x8, 0x20 | 0x40, 0x80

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
_RESET = "End its jobs, then reset it with `nvidia-smi -r` or reboot."


class Rule:
    """The parameters of `applies` name the metrics that it needs. The others get all readings."""

    def __init__(
        self,
        code: str,
        severity: str,
        applies: Callable[..., object],
        says: Callable[[Values], str],
        action: str,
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
        "Take the GPU out of service, and ask its vendor about a replacement.",
    ),
    Rule(
        "remap_pending",
        FAILING,
        lambda remap_pending: remap_pending,
        lambda v: "A faulty row of memory waits to be replaced.",
        _RESET,
    ),
    Rule(
        "retirement_pending",
        FAILING,
        lambda retirement_pending: retirement_pending,
        lambda v: "A faulty page of memory waits to be retired.",
        _RESET,
    ),
    Rule(
        "ecc_uncorrected",
        FAILING,
        lambda ecc_uncorrected: ecc_uncorrected,
        lambda v: f"Uncorrected memory errors since the driver loaded: {v['ecc_uncorrected']:.0f}.",
        f"Distrust its recent results. {_RESET}",
    ),
    Rule(
        "thermal_slowdown",
        WARNING,
        lambda clock_reasons: int(clock_reasons) & HEAT,
        lambda v: f"Heat is holding the clocks down.{_heat(v)}{_clock(v)}",
        "Check the fans, the airflow and the inlet temperature.",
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
        "No data was lost. Watch whether the count rises quickly.",
    ),
    Rule(
        "rows_remapped",
        NOTE,
        lambda remapped_corrected, remapped_uncorrected: remapped_corrected + remapped_uncorrected,
        lambda v: (
            "Rows of memory that have been replaced by spares: "
            f"{v['remapped_corrected'] + v['remapped_uncorrected']:.0f}."
        ),
        "Nothing needs doing.",
    ),
)


def _needs(*severities: str) -> tuple[str, ...]:
    rules = (rule for rule in RULES if rule.severity in severities)
    return tuple(dict.fromkeys(name for rule in rules for name in rule.needs))


FAILING_METRICS = _needs(FAILING)
HEALTH_METRICS = (*_needs(FAILING, WARNING, NOTE), "temperature", "power")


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
            findings.append(Finding(**verdict, message=rule.says(known), action=rule.action))
    return findings
