"""Runs an unchanged program on the drop-in."""

import os
import sys
import types
import zipfile
from runpy import _run_module_as_main  # type: ignore[attr-defined]

from ._alias import install
from ._options import pass_to_children, take_inherited_options, take_options

_USAGE = """usage: python -m gpuprobe.pynvml [OPTION...] SCRIPT [ARGUMENT...]
       python -m gpuprobe.pynvml [OPTION...] -m MODULE [ARGUMENT...]

Runs the program as Python would, with `import pynvml` giving gpuprobe.pynvml,
there and in the interpreters that it starts.

  --max-age SECONDS  give a reading again while it is at most this old; or by metric,
                     such as --max-age power=0.05,temperature=1
  --keep-open        hold NVML between the program's shutdowns and inits"""


def main(words: list[str]) -> int:
    """Runs a program whose `import pynvml` gives the drop-in."""
    if words[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    try:
        options = take_inherited_options() | take_options(words)
    except ValueError as error:
        print(error, _USAGE, sep="\n", file=sys.stderr)
        return 2
    is_module = words[:1] == ["-m"]
    words = words[is_module:]
    if not words or not (is_module or os.path.exists(words[0])):
        print(f"There is no file {words[0]!r}.\n" if words else "", _USAGE, sep="", file=sys.stderr)
        return 2

    install()
    pass_to_children(options)
    sys.argv[:] = words
    # runpy's public functions put __main__ back at the end, while threads may still need it.
    program = sys.modules["__main__"] = types.ModuleType("__main__")
    if is_module:
        _run_module_as_main(words[0])
        return 0
    path = os.path.abspath(words[0])
    if os.path.isdir(path) or zipfile.is_zipfile(path):
        sys.path.insert(0, path)
        _run_module_as_main("__main__", alter_argv=False)
        return 0
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    program.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    exec(code, vars(program))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
