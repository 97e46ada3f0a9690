"""`gpuprobe sim`: runs a command on simulated GPUs."""

from __future__ import annotations

import argparse

from ...sim import NODES, current
from .._child import run_command
from .._options import Commands
from .._streams import say


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "sim",
        help="run a command on simulated GPUs",
        usage="gpuprobe sim [NODE | FILE] [options] -- COMMAND...",
        description="Run a command on simulated GPUs. Any NVML client sees them,\n"
        "and `gpuprobe smi` stands in for nvidia-smi.",
        epilog="nodes:\n" + "\n".join(f"  {name:12}{node.about}" for name, node in NODES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "node",
        nargs="?",
        default=argparse.SUPPRESS,
        metavar="NODE",
        help="one of those below, or a file from `nvidia-smi -q` or `gpuprobe capture`",
    )
    latencies = parser.add_mutually_exclusive_group()
    latencies.add_argument(
        "--h100-costs", action="store_true", help="make calls as slow as a real H100's, on one lock"
    )
    latencies.add_argument(
        "--captured-latencies", action="store_true", help="make calls as slow as in the capture"
    )
    parser.add_argument(
        "--driver-lock", action="store_true", help="make all calls queue on one lock"
    )
    parser.add_argument(
        "--real-sensors",
        action="store_true",
        help="make the sensors step and lag, as real ones do",
    )
    parser.set_defaults(run=run, takes_command=True, simulate=True)


def run(options: argparse.Namespace) -> int:
    latencies = options.node.latencies if options.captured_latencies else {}
    if options.captured_latencies and not latencies:
        raise ValueError("Only a file from `gpuprobe capture` has latencies. Try --h100-costs.")
    machine = current()
    machine.driver_lock, machine.real_sensors = options.driver_lock, options.real_sensors
    if options.h100_costs:
        machine.use_h100_costs()
    for function, seconds in latencies.items():
        machine.set_latency(function, seconds)
    say(f"simulated GPUs: {options.node.about}")
    return run_command(options.command)
