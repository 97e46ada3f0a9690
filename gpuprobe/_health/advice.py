"""Advice that several findings share, and whose advice holds where two would disagree."""

from __future__ import annotations

from collections.abc import Sequence

from .results import Finding

FABRIC = "See `systemctl status nvidia-fabricmanager` and its log."
REPLACE = "Take the GPU out of service, and ask its vendor about a replacement."
COOLING = "Check the fans, the airflow and the inlet temperature."
SENSOR = "Distrust that reading. Reload the driver or reboot, and report it if it stays."
RESET = "End its jobs, then reset it with `nvidia-smi -r` or reboot."
LINKS = f"Its collectives are slower. See `nvidia-smi nvlink -s`. {RESET}"

_WORN_OUT = (
    "remap_failed",
    "retirement_exhausted",
    "sram_threshold_exceeded",
    "memory_unrepairable",
)
_TO_RESET = ("remap_pending", "retirement_pending", "repair_pending", "ecc_uncorrected")
_NOT_JOINED = ("fabric_not_started", "fabric_failed", "fabric_in_progress")
_HELD_DOWN = ("thermal_slowdown", "power_brake", "hardware_slowdown")

# By code: the findings whose advice takes the place of its own, the strongest first.
_OVERRULED_BY = {
    "recovery_action": _WORN_OUT,
    **dict.fromkeys(_TO_RESET, (*_WORN_OUT, "recovery_action")),
    "nvlink_down": (*_WORN_OUT, "recovery_action", *_NOT_JOINED),  # No reset starts a fabric.
    **dict.fromkeys(
        ("rows_remapped", "ecc_corrected"), (*_WORN_OUT, "recovery_action", *_TO_RESET)
    ),
    "low_clock": _HELD_DOWN,
    "power_capped": (*_HELD_DOWN, "low_clock"),
    "power_limit_lowered": (*_HELD_DOWN, "memory_overheating"),
}


def reconcile(findings: Sequence[Finding]) -> None:
    """Changes the actions of one GPU's findings, so that none speaks against another."""
    actions = {each.code: each.action for each in findings}
    for finding in findings:
        stronger = (
            actions[code] for code in _OVERRULED_BY.get(finding.code, ()) if code in actions
        )
        finding.action = next(stronger, finding.action)
