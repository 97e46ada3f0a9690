"""`gpuprobe smi`: nvidia-smi's flags for scripts, with its output and a deadline."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from functools import partial

from ...._machine.smi_fields import APP_FIELDS, GPU_FIELDS, Field, by_name, heading
from ..._options import Commands, add_driver_options
from . import _views
from ._running import View, print_view

_FORMATS = ("csv", "noheader", "nounits")


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "smi",
        help="answer nvidia-smi's flags for scripts",
        description="Print what nvidia-smi prints for these flags, numbering the GPUs as it does. "
        "A GPU that is lost or hung is left out and named, and the exit status is not 0.",
        allow_abbrev=False,
    )
    parser.add_argument("words", nargs="*", metavar="topo", help="with -m: the matrix of links")
    what = parser.add_mutually_exclusive_group()
    for flag, each in (("gpu", "GPU"), ("compute-apps", "process")):
        what.add_argument(
            f"--query-{flag}", type=_words, metavar="FIELDS", help=f"a row for each {each}"
        )
    what.add_argument("--version", action="store_true", help="of the driver and of CUDA")
    what.add_argument("-L", "--list-gpus", action="store_true", help="the GPUs and MIG slices")
    what.add_argument("-m", "--matrix", action="store_true", help="after topo")
    for flag, fields in (("gpu", GPU_FIELDS), ("compute-apps", APP_FIELDS)):
        what.add_argument(
            f"--help-query-{flag}",
            action="store_const",
            dest="listed",
            const=fields,
            help="list its fields",
        )
    parser.add_argument("--format", type=_words, default="csv", help="csv[,noheader][,nounits]")
    parser.add_argument(
        "-i", "--id", type=_words, help="indices, UUIDs, PCI bus ids or serials, with commas"
    )
    parser.add_argument("-f", "--filename", metavar="FILE", help="write this file anew")
    loop = parser.add_mutually_exclusive_group()
    loop.add_argument("-l", "--loop", nargs="?", const=5, type=_period, metavar="SECONDS")
    loop.add_argument("-lms", "--loop-ms", nargs="?", const=5000, type=_period, metavar="MS")
    add_driver_options(parser)
    parser.set_defaults(run=run, parser=parser)


def _words(text: str) -> list[str]:
    """A script that joins them in a loop leaves a comma over."""
    return [word for part in text.split(",") if (word := part.strip())]


def _period(text: str) -> float:
    if text.isalpha():  # argparse takes -lgc for -l gc.
        raise argparse.ArgumentTypeError(f"there is no flag -l{text:.20}: this only reads")
    if not (re.fullmatch(r"[0-9]{0,9}(\.[0-9]*)?", text) and text.strip("0.")):
        raise argparse.ArgumentTypeError(f"it takes a number above 0, not {text!r:.40}")
    return float(text)


def run(options: argparse.Namespace) -> int:
    if options.listed:
        print(*(" or ".join(field.names.split()) for field in options.listed), sep="\n")
        return 0
    return print_view(options, *_choose_view(options))


def _choose_view(options: argparse.Namespace) -> tuple[list[str], View]:
    """The lines that stand once at the top, and what gives the rest."""
    if options.words not in ([], ["topo"]):
        raise ValueError(f"gpuprobe smi has no {' '.join(options.words)!r:.80}. See its --help.")
    if bool(options.words) != options.matrix or (options.matrix and options.id is not None):
        raise ValueError("Of topo, gpuprobe smi has only `topo -m`, which shows every GPU.")
    form = options.format
    if unknown := [word for word in form if word not in _FORMATS]:
        raise ValueError(f"There is no format {unknown[0]!r:.40}. Use csv[,noheader][,nounits].")
    for names, known, view in (
        (options.query_gpu, GPU_FIELDS, _views.gpu_rows),
        (options.query_compute_apps, APP_FIELDS, _views.app_rows),
    ):
        if names is not None:
            fields = _choose_fields(names, known)
            header = [] if "noheader" in form else [", ".join(map(heading, fields))]
            return header, partial(view, fields=fields, has_units="nounits" not in form)
    if options.matrix:
        from ._matrix import matrix

        return [], matrix
    if options.version:
        return [], _views.versions
    if options.list_gpus:
        return [], _views.listing
    from ._summary import summary

    return [], partial(summary, is_of_all=options.id is None)


def _choose_fields(names: Sequence[str], known: Sequence[Field]) -> list[Field]:
    fields = by_name(known)
    for name in names or [""]:
        if name not in fields:
            import difflib

            guess = "".join(
                f" Did you mean {each}?"
                for each in difflib.get_close_matches(name[:100], fields, 1, cutoff=0.9)
            )
            flag = "gpu" if known is GPU_FIELDS else "compute-apps"
            raise ValueError(
                f"gpuprobe smi has no field {name!r:.80}.{guess} See --help-query-{flag}."
            )
    return [fields[name] for name in names]
