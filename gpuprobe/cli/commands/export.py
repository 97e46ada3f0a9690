"""`gpuprobe export`: serves the GPUs' metrics to Prometheus."""

from __future__ import annotations

import argparse
import errno
import re
from contextlib import ExitStack
from typing import NamedTuple

from ...errors import GpuProbeError
from .._options import Commands, add_devices_option, add_driver_options
from .._stopping import until_stopped
from .._streams import say

_LOOPBACK = "127.0.0.1"
_USUAL = f"{_LOOPBACK}:9400"
_FIXES = {
    errno.EADDRINUSE: "Another exporter may be running. Stop it, or give --listen another port.",
    errno.EACCES: "Give --listen a port from 1024 up.",
}


class _Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        help="serve the GPUs' metrics to Prometheus",
        description="Serve /metrics to Prometheus, under dcgm-exporter's names, until Ctrl-C.",
    )
    parser.add_argument(
        "--listen",
        type=_address,
        default=_USUAL,
        metavar="HOST:PORT",
        help=f"default: {_USUAL}, which only this machine can reach; 0.0.0.0:9400 is for any",
    )
    add_devices_option(parser, default="the visible ones, or every GPU and MIG slice")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ...prometheus import Collector  # Here, so that the other commands start no slower.
    from ...prometheus._server import serving

    address = options.listen
    patience = {"timeout": options.timeout} if "timeout" in options else {}
    with ExitStack() as stack:
        collector = stack.enter_context(Collector(options.devices, **patience))
        try:
            port = stack.enter_context(serving(collector, *address))
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "Give --listen an address of this machine.")
            raise GpuProbeError(f"Cannot listen on {address}: {error.strerror}. {fix}") from None
        with until_stopped() as stop:
            say(f"serving http://{address._replace(port=port)}/metrics. Ctrl-C ends it.")
            stop.wait()
            stack.close()
    return 0


def _address(text: str) -> _Address:
    """A port alone is on loopback. `:9400` is refused: elsewhere it means every address."""
    found = re.fullmatch(r"(?:([\w-]+(?:\.[\w-]+)*):|\[([\w:.%]+)\]:)?(\d{1,5})", text, re.ASCII)
    if not found or int(found[3]) > 65535:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not HOST:PORT. Give {_USUAL} or [::1]:9400 for this machine alone, or "
            "0.0.0.0:9400 for any that can reach it."
        )
    return _Address(found[1] or found[2] or _LOOPBACK, int(found[3]))
