"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TypeAlias

from ..sim import NODES, Simulation
from ..sim.nodes import DEFAULT_NODE

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_simulate_option(parser: argparse.ArgumentParser) -> None:
    # Suppressed defaults let these stand before or after a subcommand.
    parser.add_argument(
        "--simulate", action="store_true", default=argparse.SUPPRESS, help="use simulated GPUs"
    )
    parser.add_argument(
        "--node",
        choices=NODES,
        metavar="NODE",
        default=argparse.SUPPRESS,
        help=f"simulate this machine: {', '.join(NODES)}",
    )


def device_name(text: str) -> int | str:
    return int(text) if re.fullmatch("-?[0-9]{1,9}", text) else text


def add_sampling_options(parser: argparse.ArgumentParser, interval: float) -> None:
    parser.add_argument(
        "-i",
        "--interval",
        type=float,
        default=interval,
        metavar="SECONDS",
        help=f"default: {interval}",
    )
    parser.add_argument(
        "-d",
        "--devices",
        type=lambda text: [device_name(part.strip()) for part in text.split(",")],
        metavar="LIST",
        help="CUDA ordinals or UUIDs, with commas; default: the visible ones",
    )
    add_simulate_option(parser)


@contextmanager
def driver_for(options: argparse.Namespace) -> Iterator[None]:
    """Puts this process, and any that it starts, on the simulator if the options ask for it."""
    if "simulate" not in options and "node" not in options:
        yield
        return
    with closing(Simulation(getattr(options, "node", DEFAULT_NODE))) as simulation:
        os.environ.update(simulation.environ)
        yield
