"""`gpuprobe health`: a verdict on every GPU, for people, prologs and probes."""

from __future__ import annotations

import argparse
import json
import textwrap

from ..._health.checking import checking_health
from ..._health.results import FAILING, WARNING, HealthReport
from ..._quantities import plain
from ..._waiting import steps
from ...errors import GpuProbeError, HostError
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
        "health",
        help="say whether each GPU is healthy",
        description="Say whether each GPU is healthy. It only reads. Exits with 1 if one is "
        "failing, or if there is no GPU or driver, and with 3 if the host kept it from checking.",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    parser.add_argument(
        "--expect", type=int, metavar="N", help="fail if the driver lists fewer than N GPUs"
    )
    add_json_option(parser, "print the verdicts, findings and readings as JSON")
    add_devices_option(parser, default="every GPU, visible or not")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    finder = finder_of(options)
    try:
        selection = select_or_all(options.devices, finder)
        report = steps.run(checking_health(selection, finder, options.expect, finder.for_reading()))
    except GpuProbeError as error:
        is_hosts = isinstance(error, HostError)
        if options.json:  # A probe's parser still gets an answer.
            status = "unknown" if is_hosts else FAILING
            verdict = {"status": status, "findings": [], "error": str(error), "devices": []}
            print(json.dumps(verdict, indent=2))
        if not is_hosts:
            raise
        say(str(error))
        return 3
    if options.json:
        print(json.dumps({**report.to_dict(), "error": None}, indent=2))
    else:
        _print(report)
    return int(report.status == FAILING or (options.strict and report.status == WARNING))


def _print(report: HealthReport) -> None:
    for line in str(report).splitlines():
        print(textwrap.fill(plain(line), 100, subsequent_indent="    ", break_on_hyphens=False))
    statuses = [each.status for each in report]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    counts += "; GPUs are missing" * bool(report.findings)
    print(f"\nHealth: {report.status} ({counts})")
