"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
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


@contextmanager
def driver_for(options: argparse.Namespace) -> Iterator[None]:
    """Puts this process, and any that it starts, on the simulator if the options ask for it."""
    if "simulate" not in options and "node" not in options:
        yield
        return
    with closing(Simulation(getattr(options, "node", DEFAULT_NODE))) as simulation:
        os.environ.update(simulation.environ)
        yield
