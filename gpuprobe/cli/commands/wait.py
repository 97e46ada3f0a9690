"""`gpuprobe wait`: waits until GPUs have room, for shell scripts."""

from __future__ import annotations

import argparse

from ..._sampling.wait import wait_for_memory
from ...errors import WaitTimeoutError
from .._options import Commands, add_simulate_option, device_names
from .._streams import say


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "wait",
        help="wait until GPUs have free memory",
        description="Wait until GPUs have free memory. Exits with 0, or 124 after the timeout.",
    )
    parser.add_argument(
        "--free", required=True, metavar="SIZE", help="such as 40GiB, or 90%% of the total"
    )
    parser.add_argument(
        "-d",
        "--device",
        type=device_names,
        default=[0],
        metavar="LIST",
        help="CUDA ordinals or UUIDs, with commas; default: 0",
    )
    parser.add_argument(
        "--timeout", type=float, default=argparse.SUPPRESS, metavar="SECONDS", help="default: none"
    )
    parser.add_argument(
        "--stable-for", type=float, default=0, metavar="SECONDS", help="how long it must stay free"
    )
    add_simulate_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    try:
        wait_for_memory(
            options.device,
            options.free,
            getattr(options, "timeout", None),
            stable_for=options.stable_for,
        )
    except WaitTimeoutError as error:
        say(str(error))
        return 124  # As timeout(1) does.
    return 0
