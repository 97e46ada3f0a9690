"""Regenerates every file that comes from nvml.h, and reports what changed."""

from __future__ import annotations

import argparse
import difflib
import sys

from . import cpp, dropin
from .header import read_header
from .output import ROOT


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.nvmlgen", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on any change")
    check = parser.parse_args().check

    header, changed = read_header(), 0
    for path, lines in (cpp.generate(header) | dropin.generate(header)).items():
        before = path.read_text().splitlines() if path.exists() else []
        if before == lines:
            continue
        changed += 1
        name = str(path.relative_to(ROOT))
        print(*difflib.unified_diff(before, lines, name, name, n=1, lineterm=""), sep="\n")
        if not check:
            path.write_text("\n".join(lines) + "\n")
    print(f"{changed} generated files {'are out of date' if check else 'changed'}")
    return 1 if check and changed else 0


if __name__ == "__main__":
    sys.exit(main())
