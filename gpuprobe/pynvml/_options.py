"""The options of `python -m gpuprobe.pynvml`, and how they and the drop-in reach its children."""

from __future__ import annotations

import os
import sys

from ._keeping import configure

_OPTIONS = "GPUPROBE_PYNVML_OPTIONS"


def take_options(words: list[str]) -> dict[str, str]:
    """Applies and removes the leading options. Returns each as one word, by its name."""
    taken = {}
    # By hand, since argparse would also look at the program's own options.
    while words and words[0].startswith("--"):
        option, has_value, value = words.pop(0).partition("=")
        if option == "--keep-open" and not has_value:
            configure(keep_open=True)
            taken[option] = option
        elif option == "--max-age" and (has_value or words):
            value = value if has_value else words.pop(0)
            configure(_parse_max_age(value))
            taken[option] = "".join([option, "=", *value.split()])
        else:
            raise ValueError(f"Cannot use the option {option} like that.")
    return taken


def take_inherited_options() -> dict[str, str]:
    try:
        return take_options(os.environ.get(_OPTIONS, "").split())
    except ValueError as error:
        raise ValueError(f"Correct or unset {_OPTIONS}. {error}") from None


def pass_to_children(options: dict[str, str]) -> None:
    """Every Python that inherits the environment then runs _startup/sitecustomize.py."""
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")
    path = os.environ.get("PYTHONPATH")
    others = [entry for entry in path.split(os.pathsep) if entry != folder] if path else []
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *others])
    os.environ["GPUPROBE_PYNVML_PYTHON"] = sys.implementation.cache_tag
    os.environ[_OPTIONS] = " ".join(options.values())


def _parse_max_age(text: str) -> float | dict[str, float]:
    try:
        if "=" not in text:
            return float(text)
        return {name.strip(): float(age) for name, age in (p.split("=") for p in text.split(","))}
    except ValueError:
        raise ValueError(f"--max-age is such as 0.05 or power=0.05, not {text!r}.") from None
