"""What `free` may be, wherever it is taken."""

import asyncio
from decimal import Decimal

import numpy as np
import pytest
from claiming import attempt, claims_on, folder  # noqa: F401
from support import GIB

import gpuprobe
from gpuprobe import aio, claim, wait_for_memory
from gpuprobe._quantities import MemorySize
from gpuprobe.cli import main

TAKERS = (
    lambda size: wait_for_memory(0, size, timeout=0),
    lambda size: asyncio.run(aio.wait_for_memory(0, size, timeout=0)),
    lambda size: claim(free=size),
    lambda size: aio.claim(free=size, share=True),
)


def test_a_small_bare_number_is_refused(gpu_sim, capsys):
    numbers = 0.9, 1, 60, 2**20 - 0.5, np.float32(0.9), np.int64(8000), Decimal("0.5")
    for size in (*numbers, "0.9", " 60 ", "1048575"):
        for take in TAKERS:
            with pytest.raises(ValueError, match=r'"90%".*"60GiB"'):
                take(size)
    for words in (["wait", "--free", "0.9"], ["run", "--free", "8000", "--", "true"]):
        assert main(words) == 2
        assert '"60GiB"' in capsys.readouterr().err


def test_what_a_size_comes_to():
    sizes = {0: 0, "0.0": 0, "0%": 0, 2**20: 2**20, "60B": 60, "1k": 1024}
    sizes |= {"90%": 900, " 12.5 % ": 125, "100%": 1000, "33.39%": 333, ".001%": 1}
    assert {size: MemorySize(size).of(1000) for size in sizes} == sizes


@pytest.mark.parametrize("size", ["%", "101%", "-5%", "nan%", "1e1%", "9 0%", "90%%", "5G%"])
def test_a_bad_percentage(size):
    with pytest.raises(ValueError, match='from 0 to 100, such as "90%"'):
        MemorySize(size)


@pytest.mark.gpu_sim("mixed")
def test_a_percentage_is_of_each_cards_total(gpu_sim):
    for card in gpu_sim.gpus:
        card.clear_processes()
        card.memory_used = card.memory_total // 4
    totals = [gpu.memory().total for gpu in gpuprobe.devices()]
    for ordinal, total in enumerate(totals):
        assert wait_for_memory(ordinal, "70%", timeout=0) > 0.7 * total
        with pytest.raises(TimeoutError, match="80% did not come free"):
            wait_for_memory(ordinal, "80%", timeout=0)
    assert main(["wait", "--free", "70%"]) == 0
    assert attempt(2, "70%") == [0, 1]
    assert "1 GPU with 80% free" in attempt(free="80%")
    with claim(2, "40%", share=True):
        assert [claims_on(n)[0].booked for n in (0, 1)] == [total * 2 // 5 for total in totals]
        assert attempt(2, "30%", share=True) == [0, 1]
        assert attempt(free="40%", share=True).count("left to book") == 2
    with pytest.raises(ValueError, match="never be met"):  # The driver reserves some.
        attempt(free="100%")


@pytest.mark.gpu_sim("mig")
def test_a_percentage_is_of_a_slices_own_total(gpu_sim):
    first, second, _ = (gpuprobe.device(each.uuid) for each in gpu_sim.gpus[1].slices)
    with claim(2, "60%", share=True, devices=[first, second], timeout=0):
        for part in (first, second):
            assert claims_on(part)[0].booked == part.memory().total * 3 // 5 < 40 * GIB
            assert "left to book" in attempt(free="41%", share=True, devices=part)
    with pytest.raises(ValueError, match="Name one of its slices"):
        attempt(free="1%", devices=first.parent)
