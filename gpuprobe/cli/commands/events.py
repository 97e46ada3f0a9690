"""`gpuprobe events`: prints Xids as they come."""

from __future__ import annotations

import argparse
import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from ..._devices.device import Device
from ..._health.events import Event, Events
from ..._quantities import plain
from ...errors import NotSupportedError
from .._options import (
    Commands,
    add_devices_option,
    add_driver_options,
    add_json_option,
    finder_of,
    select_or_all,
)
from .._streams import say


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "events",
        help="print Xids as they come",
        description="Print Xids as they come, until Ctrl-C. Earlier ones are only in `dmesg`.",
    )
    parser.add_argument("-n", "--count", type=int, metavar="N", help="stop after N events")
    add_json_option(parser, "print a line of JSON for each")
    add_devices_option(parser, default="every GPU, visible or not")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if options.count is not None and options.count < 1:
        raise ValueError("--count is 1 or more.")
    finder = finder_of(options)
    selection = select_or_all(options.devices, finder)
    with Events(selection, timeout=finder.for_reading().left()) as events:
        lacking = [error for error in events.errors if isinstance(error, NotSupportedError)]
        if len(lacking) == len(events.devices):
            raise lacking[0]
        with suppress(KeyboardInterrupt):  # The usual way to leave.
            say(f"listening for Xids on {len(events.devices)} GPU{'s' * (len(events.devices) > 1)}")
            for event in itertools.islice(_with_notices(events), options.count):
                print(json.dumps(event.to_dict()) if options.json else _line(event), flush=True)
    return 0


def _with_notices(events: Events) -> Iterator[Event]:
    """Silence must not pass for good news, so this tells of every gap."""
    dropped = 0
    deaf: set[Device] = set()
    while True:
        for gpu, error in zip(events.devices, events.errors, strict=True):
            if bool(error) != (gpu in deaf):
                say(plain(str(error or f"{gpu} can be heard again.")))
                deaf ^= {gpu}
        if (now := events.dropped) > dropped:
            say(f"{now - dropped} events came faster than they could be printed, and are lost.")
            dropped = now
        if event := events.get(0.25):
            yield event


def _line(event: Event) -> str:
    when = datetime.fromtimestamp(event.time).astimezone().isoformat(timespec="milliseconds")
    return plain(f"{when} [{event.action}] {event}")
