"""Options that several commands share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeAlias

from .._catalog import choose_metrics
from .._devices.cuda_view import Finder
from .._devices.lookup import Devices
from .._devices.selection import Selection, select
from .._waiting import Deadline
from ..errors import DeviceNotFoundError

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

# Seconds, without --timeout. Starting the driver and waking the GPUs can take most of the first.
_USUAL_TIMEOUT = 20
_LONGEST_READ = 5


class _UsualFinder(Finder):
    """The user gave no timeout, and so is not made to wait it out for one silent GPU."""

    def for_reading(self) -> Deadline:
        return Deadline(min(self.deadline.left(), _LONGEST_READ))


def add_simulate_option(parser: argparse.ArgumentParser) -> None:
    # Suppressed defaults let these stand before or after a subcommand.
    parser.add_argument(
        "--simulate", action="store_true", default=argparse.SUPPRESS, help="use simulated GPUs"
    )
    parser.add_argument(
        "--node",
        metavar="NODE",
        default=argparse.SUPPRESS,
        help="simulate this machine: a name from `gpuprobe sim --help`, or a file from "
        "`nvidia-smi -q` or `gpuprobe capture`",
    )


def add_driver_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=float,
        default=argparse.SUPPRESS,
        metavar="SECONDS",
        help=f"how long to wait for the driver; default: at most {_USUAL_TIMEOUT}",
    )
    add_simulate_option(parser)


def finder_of(options: argparse.Namespace) -> Finder:
    return Finder(options.timeout) if "timeout" in options else _UsualFinder(_USUAL_TIMEOUT)


def select_numbered(which: Devices, finder: Finder) -> Selection:
    """For a command that shows each device's ordinal, which must be known by the deadline."""
    finder.view()
    return select(which, finder)


def select_or_all(which: Devices, finder: Finder) -> Selection:
    """For a command that by default covers every GPU, whatever CUDA would make of them."""
    if which is not None:
        return select(which, finder)
    if gpus := finder.inventory().gpus:
        return Selection(tuple(gpus), finder.numbering())
    raise DeviceNotFoundError("The driver lists no GPU. See `lspci` and `dmesg`.")


def add_json_option(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=about)


def device_name(text: str) -> int | str:
    return int(text) if re.fullmatch("-?[0-9]{1,9}", text) else text


def device_names(text: str) -> list[int | str]:
    return [device_name(part.strip()) for part in text.split(",")]


class _NoteGiven(argparse.Action):
    def __call__(self, parser: object, options: Any, seconds: Any, flag: object = None) -> None:
        options.interval, options.has_interval = seconds, True


def add_sampling_options(
    parser: argparse.ArgumentParser, interval: float, devices: str = "the visible ones"
) -> None:
    parser.add_argument(
        "-i",
        "--interval",
        type=float,
        default=interval,
        action=_NoteGiven,
        metavar="SECONDS",
        help=f"default: {interval}",
    )
    parser.add_argument(
        "-m",
        "--metrics",
        action="append",
        default=[],
        metavar="LIST",
        help="more metrics, with commas; `gpuprobe metrics` lists them",
    )
    add_devices_option(parser, devices)
    add_driver_options(parser)
    parser.set_defaults(has_interval=False)


def exact_metrics(options: argparse.Namespace) -> tuple[str, ...]:
    """Those that the user has named together with an interval, which the budget leaves alone."""
    return more_metrics(options, ()) if options.has_interval else ()


def more_metrics(options: argparse.Namespace, usual: Collection[str]) -> tuple[str, ...]:
    names = [name.strip() for text in options.metrics for name in text.split(",")]
    return tuple(name for name in choose_metrics(names) if name not in usual) if names else ()


def add_devices_option(
    parser: argparse.ArgumentParser,
    default: str = "the visible ones",
    whose: str = "",
    dest: str = "devices",
) -> None:
    parser.add_argument(
        "-d",
        "--devices",
        dest=dest,
        type=device_names,
        metavar="LIST",
        help=f"CUDA ordinals or UUIDs{whose}, with commas; default: {default}",
    )


@contextmanager
def driver_for(options: argparse.Namespace) -> Iterator[None]:
    """Puts this process, and any that it starts, on the simulator if the options ask for it."""
    if "simulate" not in options and "node" not in options:
        yield
        return
    from ..sim._simulation import Simulation, find_node
    from ..sim.nodes import DEFAULT_NODE

    options.node = find_node(getattr(options, "node", DEFAULT_NODE))
    with closing(Simulation(options.node)) as simulation:
        simulation._take_over()
        yield
