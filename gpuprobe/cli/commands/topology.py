"""`gpuprobe topology`: how the GPUs are joined, and what is near each."""

from __future__ import annotations

import argparse
import json

from ..._quantities import plain
from ..._topology.matrix import read_topology
from .._options import (
    Commands,
    add_devices_option,
    add_driver_options,
    add_json_option,
    finder_of,
    select_numbered,
)

_LEGEND = {
    "NV": "NV#: that many NVLinks",
    "PIX": "PIX: one PCIe bridge",
    "PXB": "PXB: several PCIe bridges",
    "PHB": "PHB: a CPU's PCIe host bridge",
    "NODE": "NODE: host bridges of one NUMA node",
    "SYS": "SYS: the link between NUMA nodes",
    "?": "?: unknown",
}


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "topology",
        help="show how the GPUs are linked, and their CPUs",
        description="Show what joins each pair of GPUs, and the CPUs, NUMA node and network card "
        "that are nearest to each. Exits with 1 if one is lost or hung.",
    )
    add_json_option(parser, "print the devices and the matrix as JSON")
    add_devices_option(parser)
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    finder = finder_of(options)
    topology = read_topology(select_numbered(options.devices, finder), finder.for_reading())
    if options.json:
        print(json.dumps(topology.to_dict(), indent=2))
    else:
        gpus = topology.devices
        cells = {str(topology.link(a, b)).rstrip("0123456789") for a in gpus for b in gpus}
        print(*map(plain, str(topology).splitlines()), sep="\n")
        if legend := [text for cell, text in _LEGEND.items() if cell in cells]:
            print("", *legend, sep="\n")
    return int(any(topology.errors))
