"""`gpuprobe run`: claims GPUs for as long as a command runs."""

from __future__ import annotations

import argparse
import os
from contextlib import ExitStack

from ..._claims.block import Claim
from ..._claims.reach import privacy_warning
from ..._claims.request import Request
from ..._topology.binding import bind_cpus
from ...errors import WaitTimeoutError
from .._child import check_program, run_command
from .._options import Commands, add_devices_option, add_simulate_option
from .._streams import say


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "run",
        help="claim GPUs, and run a command on them",
        usage="gpuprobe run [options] -- COMMAND...",
        description="Wait for GPUs, and hold them against other claims while a command runs on "
        "them. Exits with the command's status, or with 124 after the timeout.",
    )
    parser.add_argument("--gpus", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument(
        "--free",
        metavar="SIZE",
        help="what each must have free, such as 40GiB or 90%%; default: be idle",
    )
    parser.add_argument(
        "--share", action="store_true", help="book only the size of --free, not the whole GPU"
    )
    parser.add_argument("--nvlink", action="store_true", help="wait for GPUs that share NVLink")
    parser.add_argument(
        "--bind-cpus", action="store_true", help="run the command on the CPUs near its GPUs"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=argparse.SUPPRESS,
        metavar="SECONDS",
        help="how long to wait for the GPUs; default: for ever",
    )
    add_devices_option(parser)
    add_simulate_option(parser)
    parser.set_defaults(run=run, takes_command=True)


def run(options: argparse.Namespace) -> int:
    if options.share and options.free is None:
        raise ValueError("--share books memory. Say how much, as in --free 20GiB.")
    timeout = getattr(options, "timeout", None)
    request = Request(
        options.gpus, options.free, options.share, options.devices, timeout, options.nvlink
    )
    check_program(options.command[0])

    from ..._launch.record import write_record  # Other commands need none of it.

    if warning := privacy_warning():
        say(warning)
    claim = Claim(request, on_wait=say)
    with ExitStack() as stack:
        try:
            gpus = stack.enter_context(claim)
        except WaitTimeoutError as error:
            say(str(error))
            return 124  # As timeout(1) does.
        if options.bind_cpus:
            bind_cpus(gpus)
        os.environ.update(claim.environ)
        write_record()
        # Following, not exec: the claim must outlast a command that closes its descriptors, and
        # must not pass to a daemon that the command leaves behind.
        claim.pass_to_commands()
        return run_command(options.command, on_start=claim.name_holder)
