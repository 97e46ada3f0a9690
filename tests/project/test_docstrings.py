"""ruff checks the form of docstrings, but not which names of a private module are public."""

import importlib
import inspect
import re

import pytest

import gpuprobe
from gpuprobe import pynvml

MODULES = ["aio", "visible", "distributed", "models", "patches", "precision", "prometheus", "sim"]
# Users make these themselves. The other classes are results, or plain records of their fields.
MADE_BY_USERS = ("Sampler", "Events", "Collector", "Simulation", "Timeline")


def public_functions():
    yield from (pynvml.install, pynvml.configure)
    for module in (gpuprobe, *(importlib.import_module(f"gpuprobe.{name}") for name in MODULES)):
        for name in module.__all__:
            found = getattr(module, name)
            if inspect.isroutine(found) or name in MADE_BY_USERS:
                yield found
            for owner in getattr(found, "__mro__", ()):
                if owner.__module__.startswith("gpuprobe"):
                    own = (each for name, each in vars(owner).items() if name[0] != "_")
                    methods = (inspect.unwrap(getattr(each, "__func__", each)) for each in own)
                    yield from filter(inspect.isroutine, methods)


@pytest.mark.parametrize(
    "function", [*dict.fromkeys(public_functions())], ids=lambda each: each.__qualname__
)
def test_every_argument_is_described(function):
    text = inspect.getdoc(function)
    assert text
    if same := re.match(r"As `gpuprobe\.(\w+)`, with the same arguments", text):
        text = inspect.getdoc(getattr(gpuprobe, same[1]))
    section = text.partition("Args:\n")[2].partition("\n\n")[0]
    described = re.findall(r"^    \**(\w+):", section, re.M)
    assert described == [name for name in inspect.signature(function).parameters if name != "self"]
