"""`gpuprobe sim`: runs a command on simulated GPUs."""

from __future__ import annotations

import argparse
import sys

from ..sim import NODES, PUBLISHED_LATENCIES, current
from ..sim.nodes import DEFAULT_NODE
from ._child import run_command
from ._options import Commands


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "sim",
        help="run a command on simulated GPUs",
        usage="gpuprobe sim [NODE] [--published-latencies] -- COMMAND...",
        description="Run a command on simulated GPUs. Any NVML client sees them.",
        epilog="nodes:\n" + "\n".join(f"  {name:12}{node.about}" for name, node in NODES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "node", nargs="?", default=DEFAULT_NODE, choices=NODES, metavar="NODE", help="see below"
    )
    parser.add_argument(
        "--published-latencies", action="store_true", help="make calls as slow as a real driver's"
    )
    parser.set_defaults(run=run, takes_command=True)


def run(options: argparse.Namespace) -> int:
    if options.published_latencies:
        machine = current()
        for function, seconds in PUBLISHED_LATENCIES.items():
            machine.set_latency(function, seconds)
    print(f"gpuprobe: simulated GPUs: {NODES[options.node].about}", file=sys.stderr)
    return run_command(options.command)
