"""A block's energy and power, and the reasons to doubt them."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

from .._health.rules import MOST_OVERSHOOT

WHOLE = 0.9  # With a value for less of the time than this, a figure is partial.
_MOST_ERROR = 0.1


class Metered(NamedTuple):
    """As the core gives it. csrc/usage/meter.hpp has the fields' meanings."""

    joules: float = 0
    seconds: float = 0
    peak_watts: float = nan
    limit: float = nan
    uncertain: float = 0
    counted: float = 0
    disputed: float = 0
    by_counter: float = 0
    by_power: float = 0


class Energy(NamedTuple):
    joules: float = nan
    mean_watts: float = nan
    peak_watts: float = nan
    source: str = "none"
    is_partial: bool = False
    doubts: tuple[str, ...] = ()


def energy_of(metered: Metered, covered: float, is_too_short: bool) -> Energy:
    """`covered` is the block's seconds."""
    if not metered.seconds > 0:
        return Energy()
    watts = metered.joules / metered.seconds
    # A load in step with the instant power can keep that below the mean.
    peak = max(metered.peak_watts, watts) if metered.peak_watts == metered.peak_watts else nan
    doubts = _impossible(watts, peak, metered.limit) + _disputed(metered)
    if metered.seconds < WHOLE * covered:
        return Energy(nan, watts, peak, "none", True, tuple(doubts))
    uncertain = metered.uncertain + (covered - metered.seconds) * max(watts, peak)
    if uncertain > _MOST_ERROR * metered.joules > 0 and not is_too_short:
        doubts.append(
            "The load changed faster than the sensors follow, so the energy may be "
            f"{uncertain / metered.joules:.0%} off. Measure a longer block."
        )
    source = "counter" if metered.counted > covered / 2 else "power"
    return Energy(watts * covered, watts, peak, source, False, tuple(doubts))


def _impossible(watts: float, peak: float, limit: float) -> list[str]:
    what, most = ("mean", watts) if watts > MOST_OVERSHOOT * limit else ("peak", peak)
    if not most > MOST_OVERSHOOT * limit > 0:
        return []
    return [
        f"A {what} of {most:.0f} W cannot be true under a limit of {limit:.0f} W. "
        "Distrust the power and the energy."
    ]


def _disputed(metered: Metered) -> list[str]:
    # Among thousands of spans one may be disputed by chance, and then changes little.
    if metered.disputed <= _MOST_ERROR / 2 * metered.seconds:
        return []
    how = f"gives {metered.by_counter:.0f} J, and the power {metered.by_power:.0f} J"
    if metered.by_counter != metered.by_counter:
        how = "stood still, ran backward or jumped"
    return [f"The energy counter disagrees with the power: it {how}."]
