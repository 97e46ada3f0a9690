"""Runs an unchanged program on the drop-in."""

import os
import runpy
import sys

from ._alias import install

_USAGE = """usage: python -m gpuprobe.pynvml SCRIPT [ARGUMENT...]
       python -m gpuprobe.pynvml -m MODULE [ARGUMENT...]

Runs the program as Python would, with `import pynvml` giving gpuprobe.pynvml."""


def main(words: list[str]) -> int:
    if words[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    is_module = words[:1] == ["-m"]
    words = words[is_module:]
    if not words or not (is_module or os.path.exists(words[0])):
        print(f"There is no file {words[0]!r}.\n" if words else "", _USAGE, sep="", file=sys.stderr)
        return 2

    install()
    sys.argv[:] = words
    if is_module:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
        runpy.run_path(words[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
