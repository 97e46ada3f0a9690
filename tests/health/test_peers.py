"""A GPU's NVLinks, judged by those of the other GPUs of its model."""

import random
import time

import pytest

import gpuprobe
from gpuprobe import health, sim
from gpuprobe._health import peers
from gpuprobe.cli import main

PORTS = {"H100": 18, "A100": 12, "V100": 6}


def warned(report):
    return [each.nvml_index for each in report if each.status != "ok"]


def check(node, expected):
    """The verdicts are the same for the whole machine, and for each GPU alone."""
    with sim.Simulation(node):
        gpus = gpuprobe.physical_devices()
        assert warned(health(gpus)) == expected, node
        assert [index for gpu in gpus for index in warned(health(gpu))] == expected, node


def wired(cards, ends):
    return sim.Node(cards, wiring=[sim.Wiring(nvlinks=each) for each in ends])


@pytest.mark.parametrize("seed", range(12))
def test_on_a_switch_each_gpu_needs_all_its_links(seed):
    dice = random.Random(seed)
    card, count = dice.choice([*PORTS]), dice.choice([3, 4, 8])
    faulty = sorted(dice.sample(range(count), seed % 3))
    up = [
        dice.choice([0, 0, PORTS[card] - 2]) if n in faulty else PORTS[card] for n in range(count)
    ]
    counted = {} if seed % 2 else {"nvlinks_to_switch": None}  # An old driver has no such count.
    cards = [sim.GpuSpec(card, **counted)] * count + ["T4"]
    check(wired(cards, [["switch"] * each for each in up] + [[]]), faulty)


@pytest.mark.parametrize("seed", range(12))
def test_a_card_may_have_any_number_of_bridges(seed):
    dice = random.Random(seed)
    card, count = dice.choice([*PORTS]), dice.randint(2, 8)
    ends = [[] for _ in range(count)]
    for one in range(0, count - 1, 2):
        width = PORTS[card] * dice.choice([0, 1, 2, 3, 3]) // 3
        ends[one], ends[one + 1] = [one + 1] * width, [one] * width
    check(wired([card] * count, ends), [])


def mesh(is_cut):
    return [[b for b in range(4) if a != b and not is_cut({a, b})] * 6 for a in range(4)]


def test_gpus_that_are_joined_directly():
    check(wired(["H100"] * 5, [*mesh(lambda pair: False), []]), [])  # A bridge for four.
    check(wired(["H100"] * 4, mesh(lambda pair: 2 in pair)), [2])
    check(wired(["H100"] * 4, mesh(lambda pair: pair == {0, 3})), [0, 3])
    # Half of a board of eight, as clouds rent it: the links to the other half are down.
    half = [[1, 2, 3, 3], [0, 2, 2, 3], [0, 1, 1, 3, 3], [0, 0, 1, 2, 2]]
    check(wired(["V100"] * 4, half), [])


def test_another_model_and_mig_mode_are_no_fault(monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    linked = ["switch"] * 12
    split = sim.GpuSpec("A100", slices=[sim.SliceSpec(1)])
    check(wired(["A100", "A100", split, "H100"], [linked, linked, [], []]), [])


def test_links_that_the_driver_calls_unsupported(gpu_sim):
    gpu_sim.gpus[3].nvlinks_up = 0
    gpu_sim.gpus[3].fail("nvmlDeviceGetNvLinkState", "NOT_SUPPORTED")
    assert warned(health()) == [3]


@pytest.mark.parametrize(
    ("gpu_sim", "expected"), [("h100", [3]), ("pcie", [])], indirect=["gpu_sim"]
)
def test_a_sick_peer_neither_delays_nor_changes_the_verdict(
    gpu_sim, visible, monkeypatch, expected
):
    monkeypatch.setattr(peers, "_LONGER", 30)
    gpu_sim.gpus[3].nvlinks_up = 0
    gpu_sim.gpus[0].hang()
    gpu_sim.gpus[1].lost = True
    visible(gpu_sim.gpus[3].uuid)
    began = time.monotonic()
    assert warned(health(timeout=60)) == expected
    assert time.monotonic() - began < 8


@pytest.mark.gpu_sim(sim.Node(["H100"] * 2))
def test_with_no_peer_to_ask_it_is_not_checked(gpu_sim):
    gpu_sim.gpus[0].nvlinks_up, gpu_sim.gpus[1].lost = 0, True
    assert "could not be compared" in health(0)[0].unchecked["nvlink_down"]


def test_a_gpu_with_all_its_links_asks_no_peer(gpu_sim):
    health(3)
    before = gpu_sim.calls("nvmlDeviceGetNvLinkState")
    health(3)
    assert gpu_sim.calls("nvmlDeviceGetNvLinkState") - before in (18, 19)


@pytest.mark.parametrize("command", ["-d 3", "watch -n1 -d 3", "doctor", "health -d 3"])
def test_the_commands_tell_of_it(gpu_sim, capsys, command):
    gpu_sim.gpus[3].nvlinks_up = 0
    main(command.split())
    text = " ".join(capsys.readouterr().out.split())
    assert "None of its NVLinks is up, where another GPU of its model has 18." in text
    assert ("°C degraded" in text) == command.startswith(("-d", "watch"))
