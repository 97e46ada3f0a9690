import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support import GIB, cli, run, wait_until

import gpuprobe
from gpuprobe import CATALOG, health, measure, sim
from gpuprobe._devices import processes


@pytest.mark.slow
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
    assert "0 5 H100 80GB HBM3 (simulated) 12.0 / 79.6 GiB 34% 256/700 W 345 61°C" in rows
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


def test_a_pid_from_another_namespace_gets_no_name(monkeypatch):
    monkeypatch.setattr(processes, "_HOST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))
    assert processes.process_name(os.getpid(), "/usr/bin/train --fast") == "train"
    monkeypatch.setattr(processes, "_HOST_PID_NAMESPACE", "pid:[1]")
    monkeypatch.setattr(processes, "_has_gpu_open", lambda pid: False)
    assert processes.process_name(os.getpid(), "/usr/bin/train --fast") is None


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
    cli("sim", "single", "--h100-costs", "--", sys.executable, "-c", code, status=11)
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


def test_query(gpu_sim, visible):
    visible("7,5")
    card = gpu_sim.gpus[5]
    card.memory_used, card.power, card.name = 3 * GIB + 1, 75.25, 'A "B", C'
    fields = "nvml_index,memory_used,fan_speed,power,compute_capability,cuda_ordinal,name"
    header, first, second = cli(
        "query", fields, "-d", f"1,{gpu_sim.gpus[0].uuid}", env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    ).stdout.splitlines()
    assert (header, first) == (fields, '5,3221225473,,75.25,9.0,1,"A ""B"", C"')
    assert second.startswith(f"0,{gpu_sim.gpus[0].memory_used},,605.5,9.0,,NVIDIA H100")


@pytest.mark.gpu_sim(sim.Node(sim.GpuSpec("H100", memory_used=1536 * 2**20 + 5, pcie_rx=2**20)))
def test_query_options():
    fields = "memory_used,pcie_rx,fan_speed"
    assert cli("query", fields, "--no-header", "--units", "MiB").stdout == "1536,1048576,\n"
    assert json.loads(cli("query", fields, "--json", "--units", "GiB").stdout) == [
        {"memory_used": 1.5, "pcie_rx": 1048576, "fan_speed": None}
    ]
    assert cli("query", "fan_speed", "--no-header").stdout == "\n"


def test_query_names_a_lost_gpu_and_keeps_its_row(gpu_sim):
    gpu_sim.gpus[1].lost = True
    done = cli("query", "nvml_index,sm_clock", "-d", "1,0", "--no-header")
    assert (done.stdout, "NVML GPU 1: GPU is lost" in done.stderr) == ("1,\n0,1410\n", True)


@pytest.mark.parametrize(
    "words",
    [
        ("query", "fanspeed"),
        ("watch", "-m", "fanspeed"),
        ("record", "-o", "a", "-m", "fanspeed", "--", "true"),
    ],
)
def test_a_misspelt_metric_gets_the_nearest_name(gpu_sim, words, tmp_path):
    assert "Did you mean 'fan_speed'?" in cli(*words, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_metrics_lists_the_catalog_with_its_support():
    rows = [
        " ".join(line.split()[:6]) for line in cli("metrics", "--node", "mixed").stdout.splitlines()
    ]
    for start in ("power W gauge yes", "fan_speed percent gauge no", "remap_failed flags 1 of 2"):
        assert any(row.startswith(start) for row in rows)
    without = cli("metrics", "--json", env={"GPUPROBE_NVML_LIBRARY": "/absent.so"})
    assert [row["name"] for row in json.loads(without.stdout)] == list(CATALOG)
    assert "/absent.so" in without.stderr


COMMANDS = {
    "table": ((), 0),
    "json": (("--json",), 0),
    "doctor": (("doctor",), 1),
    "query": (("query", "nvml_index,power"), 0),
    "metrics": (("metrics",), 0),
    "watch": (("watch", "-n", "3"), 0),
    "record": (("record", "-o", "run.csv"), 0),
    "capture": (("capture", "-o", "machine.json"), 0),
}


def command(name, *options):
    return (*COMMANDS[name][0], *options, *("--", "true") * (name == "record"))


@pytest.mark.parametrize("function", [None, "nvmlDeviceGetPowerUsage"])
@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_every_command_names_the_silent_gpu_and_shows_the_others(gpu_sim, name, function, tmp_path):
    gpu_sim.gpus[2].hang(function)
    done = cli(*command(name, "--timeout", "2"), status=COMMANDS[name][1], cwd=tmp_path)
    output = " ".join((done.stdout + done.stderr).split())
    assert set(re.findall(r"NVML GPU (\d)(?: \(\S+\))?: the driver is not answering", output)) == {
        "2"
    }
    assert re.search(rf"\b77\b|{gpu_sim.gpus[7].uuid}|7 of 8|8 GPUs", output)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_answers_ctrl_c_and_its_timeout_when_nvml_will_not_start(
    gpu_sim, name, tmp_path
):
    gpu_sim.hang("nvmlInit")
    with subprocess.Popen(
        [sys.executable, "-m", "gpuprobe", *command(name)], cwd=tmp_path
    ) as child:
        wait_until(lambda: gpu_sim.calls("nvmlInit"))
        child.send_signal(signal.SIGINT)
        assert child.wait(15) == 130
    done = cli(*command(name, "--timeout", "0.1"), status=int(name != "metrics"), cwd=tmp_path)
    assert "not answering" in done.stderr


def test_doctor_as_json(gpu_sim):
    assert json.loads(cli("doctor", "--json").stdout)["problems"] == []
    gpu_sim.gpus[4].lost = True
    report = json.loads(cli("doctor", "--json", status=1).stdout)
    assert report["problems"] == [report["devices"][4]["problem"]]
    absent = cli("doctor", "--json", env={"GPUPROBE_NVML_LIBRARY": "/absent.so"}, status=1)
    assert "/absent.so" in json.loads(absent.stdout)["problems"][0]


@pytest.mark.gpu_sim("single")
def test_no_escape_sequence_reaches_a_message(gpu_sim):
    odd = "no\x1b[2Jsuch"
    for words in (["plot", odd], ["run", "--", odd], ["--node", f"/{odd}"], [f"--{odd}"]):
        said = cli(*words, status=None).stderr
        assert "such" in said
        assert "\x1b" not in said
    with pytest.raises(gpuprobe.GpuProbeError, match=r"no\?\[2Jsuch"):
        sim.Node.load(odd)


@pytest.mark.gpu_sim("single")
def test_a_capture_to_a_closed_output_fails(gpu_sim):
    done = run("sh", "-c", f"{sys.executable} -m gpuprobe capture -o - >&-", status=1)
    assert "standard output" in done.stderr


@pytest.mark.gpu_sim("single")
def test_devices_can_be_named_before_any_command(gpu_sim):
    def indices(*words):
        rows = json.loads(cli("--node", "h100", *words, "--json").stdout)["devices"]
        return [row["nvml_index"] for row in rows]

    assert indices("-d", "5,2") == indices("-d", "5,2", "health") == [5, 2]
    assert "-d goes once" in cli("-d", 0, "doctor", status=2).stderr


@pytest.mark.gpu_sim("single")
def test_a_long_value_is_cut_short_in_a_message():
    from gpuprobe.distributed import gather_measurements

    for call in (gather_measurements, lambda many: measure(sampler=many), health):
        with pytest.raises((TypeError, ValueError)) as caught:
            call([[0] * 100_000])
        assert len(str(caught.value)) < 500
