"""`Device.supports`, on cards by the names that their drivers give."""

import pickle
import sys

import pytest
from support import run

import gpuprobe
from gpuprobe import sim

FORMATS = ["fp16", "bf16", "tf32", "fp8", "mxfp8", "nvfp4"]
# By compute capability and by how many of FORMATS they have.
CARDS = {
    ((6, 0), 0): ["Tesla P100-PCIE-16GB"],
    ((6, 1), 0): ["NVIDIA GeForce GTX 1080 Ti"],
    ((7, 0), 1): ["Tesla V100-SXM2-32GB", "NVIDIA TITAN V"],
    ((7, 5), 0): [
        "NVIDIA GeForce GTX 1630",
        "GeForce GTX 1650",
        "NVIDIA GeForce GTX 1650 Ti with Max-Q Design",
        "NVIDIA GeForce GTX 1660 SUPER",
        "NVIDIA GeForce MX450",
        "NVIDIA GeForce MX550",
        "NVIDIA T400 4GB",
        "NVIDIA T400E",
        "NVIDIA T500",
        "NVIDIA T550 Laptop GPU",
        "NVIDIA T600",
        "NVIDIA T1000 8GB",
        "NVIDIA T1200 Laptop GPU",
        "Quadro T1000",
        "Quadro T2000 with Max-Q Design",
        "NVIDIA CMP 30HX",
        "NVIDIA DGX Display",
    ],
    ((7, 5), 1): [
        "Tesla T4",
        "NVIDIA T4G",
        "GRID T4-16Q",
        "Tesla T10",
        "Tesla T40",
        "NVIDIA GeForce RTX 2060",
        "Quadro RTX 4000",
        "NVIDIA TITAN RTX",
        "NVIDIA CMP 40HX",
    ],
    ((8, 0), 3): ["NVIDIA A100-SXM4-80GB"],
    ((8, 6), 3): ["NVIDIA GeForce MX570", "NVIDIA RTX A1000"],
    ((8, 7), 3): ["Orin (nvgpu)"],
    ((8, 9), 4): ["NVIDIA L4", "NVIDIA GeForce RTX 4090"],
    ((9, 0), 4): ["NVIDIA H100 80GB HBM3"],
    ((10, 0), 6): ["NVIDIA B200"],
    ((10, 3), 6): ["NVIDIA GB300"],
    ((11, 0), 6): ["NVIDIA Thor", "Jetson T5000"],
    ((12, 0), 6): ["NVIDIA GeForce RTX 5090"],
    ((12, 1), 6): ["NVIDIA GB10"],
    ((15, 0), 6): ["NVIDIA Graphics Device"],
}


def formats_of(gpu):
    return [each for each in FORMATS if gpu.supports(each)]


@pytest.mark.parametrize(
    ("name", "capability", "count"),
    [(name, *key) for key, names in CARDS.items() for name in names],
)
def test_each_card(name, capability, count):
    card = sim.Card(name, "4GiB", capability, power_limit=100, speed=1)
    with sim.Simulation(sim.Node([sim.GpuSpec(card)])):
        assert formats_of(gpuprobe.physical_devices()[0]) == FORMATS[:count]


def test_a_mig_slice_has_the_formats_of_its_gpu():
    with sim.Simulation(sim.Node([sim.GpuSpec("A100", slices=[sim.SliceSpec(1)])])):
        gpu = gpuprobe.device(0)
        assert gpu.parent
        assert formats_of(gpu) == formats_of(pickle.loads(pickle.dumps(gpu))) == FORMATS[:3]


def test_an_unknown_capability_is_not_taken_for_a_no():
    card = sim.Card("NVIDIA Graphics Device", "4GiB", None, power_limit=100, speed=1)
    with (
        sim.Simulation(sim.Node([sim.GpuSpec(card)])),
        pytest.raises(gpuprobe.NotSupportedError, match="compute capability"),
    ):
        gpuprobe.physical_devices()[0].supports("fp16")


@pytest.mark.parametrize("name", ["fp4", "FP8", "", None, 16, ["fp8"]])
def test_an_unknown_format_lists_the_choices(gpu_sim, name):
    gpu = gpuprobe.device(0)
    gpu_sim.gpus[0].lost = True  # The mistake comes before any question to the driver.
    with pytest.raises(ValueError, match=f"Choose from: {', '.join(map(repr, FORMATS))}"):
        gpu.supports(name)


def test_it_needs_no_torch(gpu_sim):
    code = "import gpuprobe, sys; print(gpuprobe.device(0).supports('fp8'), 'torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout == "True False\n"
