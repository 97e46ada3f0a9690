import json
import os
import signal
import subprocess
import sys

import pytest
from support import GIB, cli

from gpuprobe import _processes, sim


@pytest.mark.parametrize("node", sim.NODES)
def test_table_fits_80_columns_and_says_simulated(node):
    lines = cli("--node", node, env={"COLUMNS": "80"}).stdout.splitlines()
    assert sum("(simulated)" in line for line in lines) == len(sim.NODES[node].gpus)
    assert max(map(len, lines)) <= 80


def test_table_puts_the_ordinal_beside_the_index(gpu_sim, visible):
    visible("5")
    card = gpu_sim.gpus[5]
    card.memory_used, card.gpu_util, card.power, card.temperature = 12 * GIB, 34, 256, 61
    card.add_process(4321, None)
    rows = [" ".join(line.split()) for line in cli().stdout.splitlines()]
    assert "0 5 H100 80GB HBM3 (simulated) 12.0 / 79.6 GiB 34% 256 W 61°C" in rows
    assert any(row.startswith("- 4 H100") for row in rows)
    assert any(row.startswith("0 5 4321 - ") for row in rows)


def test_json_with_a_lost_gpu(gpu_sim, visible):
    visible("2,1")
    gpu_sim.gpus[1].lost = True
    report = json.loads(cli("--json").stdout)
    _, lost, well, *_ = report["devices"]
    assert report["driver"] == "580.95.05"
    assert (lost["cuda_ordinal"], lost["nvml_index"], lost["power"]) == (1, 1, None)
    assert "GPU is lost" in lost["problem"]
    assert (well["cuda_ordinal"], well["memory_used"]) == (0, gpu_sim.gpus[2].memory_used)
    assert well["processes"][0]["pid"] == 5_000_002
    assert "GPU is lost" in cli().stdout


@pytest.mark.gpu_sim("single")
def test_names_are_plain_text(gpu_sim):
    gpu_sim.gpus[0].name = "[red]x\x1b[2J:smile:"
    assert "[red]x?[2J:smile:" in cli().stdout


def test_a_pid_from_another_namespace_gets_no_name(gpu_sim, monkeypatch):
    gpu_sim.gpus[0].add_process(os.getpid(), name="/usr/bin/train --fast")
    monkeypatch.setattr(_processes, "_HOST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))
    assert _processes.process_name(os.getpid()) == "train"
    monkeypatch.setattr(_processes, "_HOST_PID_NAMESPACE", "pid:[1]")
    monkeypatch.setattr(_processes, "_has_gpu_open", lambda pid: False)
    assert _processes.process_name(os.getpid()) is None


@pytest.mark.parametrize("arguments", [(), ("--json",), ("doctor",)])
def test_no_driver(arguments):
    error = cli(*arguments, env={"GPUPROBE_NVML_LIBRARY": "/absent.so"}, status=1).stderr
    assert "/absent.so" in error
    assert "--simulate" in error
    assert "Traceback" not in error


def test_doctor_explains_each_entry(gpu_sim, visible):
    assert "Problems found: 0" in cli("doctor").stdout
    visible("3,nine,1")
    output = cli("doctor", status=1).stdout
    for part in (
        os.path.realpath(gpu_sim.library),
        "version 580.95.05",
        "gpu_count() is",
        "entry 1, '3': NVML GPU 3",
        "entry 2, 'nine': is not an index",
        "entry 3, '1': ignored",
    ):
        assert part in output


def test_sim_runs_the_command_and_passes_on_its_status():
    code = "import pynvml, sys; pynvml.nvmlInit(); sys.exit(10 + pynvml.nvmlDeviceGetCount())"
    assert "simulated" in cli("sim", "--", sys.executable, "-c", code, status=18).stderr
    cli("sim", "single", "--published-latencies", "--", sys.executable, "-c", code, status=11)
    assert "cannot run no-such-program" in cli("sim", "--", "no-such-program", status=127).stderr
    assert "-- COMMAND" in cli("sim", status=2).stderr
    assert "old-driver" in cli("sim", "nope", "--", "true", status=2).stderr


def test_sim_passes_on_signals_and_cleans_up():
    command = ["sim", "--", "sh", "-c", "echo $GPUPROBE_SIM_STATE; exec sleep 60"]
    with subprocess.Popen(
        [sys.executable, "-m", "gpuprobe", *command], stdout=subprocess.PIPE, text=True
    ) as process:
        state = process.stdout.readline().strip()
        assert os.path.exists(state)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not os.path.exists(state)
