"""Each visible-devices value, with this machine's UUIDs put in, against libcuda itself."""

import os
import re

import pytest
from support import VISIBLE_CASES, ask_libcuda

import gpuprobe
from gpuprobe._devices.inventory import inventory

SETTINGS = {
    ascii((case["value"], *case.get("env", {}).values())): case for case in VISIBLE_CASES["cases"]
}


def localise(value, node):
    """Replaces each made-up UUID, or start of one, by as much of the real one in its place."""
    made_up = {}
    for index, gpu in enumerate(node["gpus"]):
        made_up[gpu["uuid"]] = index
        made_up |= {part["uuid"]: (index, part["slot"]) for part in gpu.get("mig", ())}

    def replace(match):
        written = match[2].replace("-", "").lower()[:32]
        places = [place for uuid, place in made_up.items() if digits(uuid).startswith(written)]
        if len(places) != 1:
            return match[0]
        # With fewer GPUs they wrap round, which still makes a value worth asking about.
        real = inventory()
        place = places[0] % len(real.gpus) if isinstance(places[0], int) else places[0]
        if place not in real.by_place:
            pytest.skip("needs a MIG slice that this machine lacks")
        # Digit for digit, which keeps the case, the dashes and whatever follows.
        theirs = digits(real.by_place[place].uuid)
        theirs = iter(theirs.upper() if match[2].isupper() else theirs)
        return match[1] + re.sub("[^-]", lambda digit: next(theirs, digit[0]), match[2])

    return re.sub(r"(GPU-+|MIG-)([0-9a-fA-F][0-9a-fA-F-]*)", replace, value)


def digits(uuid):
    return uuid[4:].replace("-", "")


def test_libcuda_is_here(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert ask_libcuda()


@pytest.mark.parametrize("case", SETTINGS.values(), ids=SETTINGS)
def test_agrees_with_libcuda(case, monkeypatch, visible):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if case["value"] is not None:
        visible(localise(case["value"], VISIBLE_CASES["nodes"][case["node"]]))
    for name, value in case.get("env", {}).items():
        monkeypatch.setenv(name, value)
    theirs = ask_libcuda()
    assert [gpu.uuid[4:] for gpu in gpuprobe.devices()] == theirs, os.getenv("CUDA_VISIBLE_DEVICES")
