"""`gpuprobe smi`, beside what nvidia-smi printed on real machines, and under its real clients."""

import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT, cli, python, run

from gpuprobe import CATALOG, sim
from gpuprobe._machine.rows import MORE_FACTS
from gpuprobe._machine.smi_fields import GPU_FIELDS
from gpuprobe.cli import main

DUMP = ROOT / "tests/cases/dump.txt"
MACHINES = sorted((ROOT.parent / "shared/machines/smi").glob("*/q.txt"))
# Those commands ran one after another, under load.
MOVES = re.compile(
    r"timestamp|utilization|temperature|power\.draw|memory\.(used|free)|clocks\.current|fan"
    r"|clocks_event_reasons(_counters\.sw_power|\.(active|gpu_idle|sw_power))"
)


@pytest.fixture
def smi(capsys):
    def call(*words, status=0):
        assert main(["smi", *map(str, words)]) == status
        out, call.errors = capsys.readouterr()
        return out.replace(" (simulated)", "")

    return call


def values(smi, fields, *more):
    return smi(f"--query-gpu={fields}", "--format=csv,noheader", *more).splitlines()


@pytest.mark.parametrize("path", MACHINES, ids=lambda path: path.parent.name)
def test_a_real_machines_own_output(smi, path):
    def theirs(name):
        return path.with_name(name).read_text()

    def masked(text):
        """The text has no UUID for a slice, and the commands' times differ."""
        return re.sub(r"MIG-[\w-]+|\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}", "...", text)

    real = dict(zip(*(line.split(", ") for line in theirs("gpu.csv").splitlines()), strict=True))
    known = {heading.partition(" [")[0] for heading in real}
    asked = [name for field in GPU_FIELDS if (name := field.names.split()[0]) in known]
    assert len(asked) >= len(GPU_FIELDS) - 1  # kmd_version is new.
    with sim.Simulation(path):
        lines = smi(f"--query-gpu={','.join(asked)}", "--format=csv").splitlines()
        for heading, cell in zip(*(line.split(", ") for line in lines), strict=True):
            if MOVES.match(heading):
                shapes = [
                    re.sub(r"\d+(?=\.)|^\d+|Not ", "", each) for each in (cell, real[heading])
                ]
                assert len({re.sub(r"\d", "0", each) for each in shapes}) == 1, heading
            else:
                assert cell == real[heading], heading
        assert masked(smi("-L")) == masked(theirs("list.txt"))
        header = theirs("apps.csv").splitlines()[0].removesuffix(" [MiB]")
        apps = smi(f"--query-compute-apps={header}", "--format=csv")
        # The text has them in the order of their pids, and not in the driver's.
        assert sorted(masked(apps).splitlines()) == sorted(masked(theirs("apps.csv")).splitlines())


@pytest.mark.skipif(not MACHINES, reason="needs the real machines' files")
def test_the_matrix_is_a_real_machines(smi):
    wiring = [sim.Wiring(cpus=range(20), numa_nodes=[0])]
    with sim.Simulation(sim.Node([sim.GpuSpec("H100")], wiring=wiring)):
        assert smi("topo", "-m") == MACHINES[0].with_name("topo.txt").read_text()


@pytest.mark.gpu_sim("pairs")
def test_the_matrix(smi, gpu_sim):
    assert smi("topo", "-m").splitlines()[2].startswith("GPU1\tNV12\t X \t")
    gpu_sim.gpus[0].lost = True
    assert smi("topo", "-m", status=15).splitlines()[1].startswith("GPU1\t X \t")


@pytest.mark.parametrize(("nodes", "cell"), [([0, 1], "0-1"), ([0, 2, 3, 4], "0,2-4"), ([], "N/A")])
def test_the_matrix_has_every_near_node(smi, nodes, cell):
    with sim.Simulation(sim.Node(["H100"], wiring=[sim.Wiring(cpus=range(8), numa_nodes=nodes)])):
        assert smi("topo", "-m").splitlines()[1] == f"GPU0\t X \t0-7\t{cell}\t\tN/A"


TEXT_FIELDS = {
    "serial,vbios_version,pci.sub_device_id": "1320000000001, 92.00.19.00.10, 0x134F10DE",
    "display_mode,mig.mode.current,mig.mode.pending": "Enabled, Disabled, Enabled",
    "ecc.mode.current,ecc.mode.pending,compute_mode": "Enabled, Disabled, Exclusive_Process",
    "clocks_throttle_reasons.active,clocks.sm,fan.speed": "0x0000000000000048, 1005 MHz, [N/A]",
    "power.draw,power.limit,enforced.power.limit": "250.25 W, 350.00 W, 300.00 W",
    "memory.used,memory.free,utilization.gpu": "1500 MiB, 38827 MiB, 87 %",
    "retired_pages.sbe,retired_pages.dbe,temperature.memory": "2, 1, N/A",
    "driver_version,pcie.link.gen.current,compute_cap,count": "550.90.07, 3, 8.0, 2",
}


def test_the_fields_of_a_dump(smi):
    with sim.Simulation(DUMP):
        assert {fields: values(smi, fields, "-i", 0)[0] for fields in TEXT_FIELDS} == TEXT_FIELDS
        assert values(smi, "inforom.checksum_validation") == ["valid", "corrupted"]
        assert smi("-L").splitlines()[2].startswith("  MIG 4g.20gb     Device  0: (UUID: MIG-")
        assert smi("--query-compute-apps=pid,name,used_memory", "--format=csv,nounits") == (
            "pid, process_name, used_gpu_memory [MiB]\n"
            "5000001, python train.py --note a : b, 1400\n"
        )


def test_every_field_has_a_value_on_some_card(smi, gpu_sim):
    card = gpu_sim.gpus[0]
    card.fan_speed, card.retired_pages, card.retirement_pending, card.fabric_health = 30, 0, 0, 0xAA
    for name in MORE_FACTS:
        if name.endswith(("_cache", "_file", "_texture_memory", "_cbu")):  # Before Turing.
            setattr(card, name, 0)
    names = [name for field in GPU_FIELDS for name in field.names.split()]
    [row] = values(smi, ",".join(names), "-i", 0)
    assert [n for n, cell in zip(names, row.split(", "), strict=True) if "N/A" in cell] == []
    assert len(names) == len({*names})
    assert {*MORE_FACTS} <= {field.source for field in GPU_FIELDS} - {*CATALOG}


@pytest.mark.parametrize("hidden", ["5,2", "", "nonsense"])
def test_gpus_are_numbered_as_nvidia_smi_does(smi, gpu_sim, visible, hidden):
    visible(hidden)
    assert values(smi, "index") == [*"01234567"]
    ids = f"6,{gpu_sim.gpus[1].uuid},0000:1a:00.0,1B:00.0,{gpu_sim.gpus[4].serial}"
    assert values(smi, "index", f"--id={ids}") == [*"12346"]


@pytest.mark.parametrize(
    ("ids", "indices"),
    [("2,1", "12"), ("01", "1"), ("1,", "1"), (",3,,1, 03", "13"), ("1,8", "1"), ("GPU-0,7", "7")],
)
def test_ids_as_scripts_write_them(smi, gpu_sim, ids, indices):
    assert values(smi, "index", "-i", ids) == [*indices]
    assert ("No GPU has the id" in smi.errors) == (ids in ("1,8", "GPU-0,7"))
    assert re.findall(r"GPU (\d):", smi("-L", "-i", ids)) == [*indices]


def test_a_lost_gpus_uuid_does_not_hide_the_others(gpu_sim):
    gpu_sim.gpus[0].lost = True
    done = cli("smi", "--query-gpu=index", "-i", f"{gpu_sim.gpus[0].uuid},1", status=15)
    assert done.stdout == "index\n1\n"


@pytest.mark.parametrize(
    ("field", "fact", "value", "cell"),
    [
        ("power.min_limit", "power_limit_min", 138.055, "138.05 W"),
        ("power.max_limit", "power_limit_max", 750, "750.00 W"),
        ("clocks.applications.gr", "application_graphics_clock", 1005, "1005 MHz"),
        ("clocks.applications.memory", "application_memory_clock", 877, "877 MHz"),
        ("clocks.default_applications.graphics", "application_graphics_clock_default", 9, "9 MHz"),
        ("clocks.default_applications.mem", "application_memory_clock_default", 8, "8 MHz"),
        ("ecc.errors.corrected.volatile.device_memory", "ecc_corrected_volatile_dram", 3, "3"),
        ("ecc.errors.corrected.volatile.total", "ecc_corrected", 4, "4"),
        ("ecc.errors.uncorrected.aggregate.sram", "ecc_uncorrected_aggregate_sram", 5, "5"),
        ("ecc.errors.uncorrected.aggregate.total", "ecc_uncorrected_aggregate_total", 6, "6"),
    ],
)
def test_limits_clocks_and_error_counts(smi, gpu_sim, field, fact, value, cell):
    setattr(gpu_sim.gpus[2], fact, value)
    assert values(smi, field, "-i", 2) == [cell]


def test_spare_commas(smi, gpu_sim):
    assert smi("--query-gpu=,index,,count,", "--format=csv,,noheader,", "-i", 1) == "1, 8\n"
    assert smi("--query-compute-apps=pid,", "--format=csv,", "-i", 7) == "pid\n"


@pytest.mark.parametrize(("watts", "text"), [(138.055, "138.05 W"), (70.005, "70.00 W")])
def test_watts_are_rounded_as_a_32_bit_float(smi, gpu_sim, watts, text):
    gpu_sim.gpus[0].power = watts
    assert values(smi, "power.draw,power.draw.instant", "-i", 0) == [f"{text}, {text}"]


@pytest.mark.gpu_sim("unified")
def test_the_hosts_memory_is_not_the_gpus(smi, gpu_sim):
    fields = "memory.total,memory.reserved,memory.used,memory.free"
    assert values(smi, fields) == ["[N/A], [N/A], [N/A], [N/A]"]
    assert "GiB" not in smi()


def test_the_versions_are_where_scripts_look_for_them(smi, gpu_sim, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert smi().splitlines()[2] == (
        "| NVIDIA-SMI 580.95.05              Driver Version: 580.95.05"
        "      CUDA Version: 13.0     |"
    )
    assert smi("--version").splitlines() == [
        "NVIDIA-SMI version  : 580.95.05",
        "NVML version        : 580.95",
        "DRIVER version      : 580.95.05",
        "CUDA Version        : 13.0",
    ]


def test_a_file_is_replaced_only_by_an_answer(smi, gpu_sim, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("an older log")
    smi("--query-gpu=nonsense", "-f", log, status=2)
    smi("--query-gpu=index", "-i", 8, "-f", log, status=6)
    assert log.read_text() == "an older log"
    assert smi("--query-gpu=index", "-i", 1, f"--filename={log}") == ""
    assert log.read_text() == "index\n1\n"
    assert (smi("-f", log), "H100" in log.read_text()) == ("", True)
    smi("-L", "-f", tmp_path, status=255)
    assert f"Cannot write {tmp_path}" in smi.errors


@pytest.mark.parametrize(
    ("words", "seconds"), [("-l 0.5", 0.5), ("-l", 5), ("-lms", 5), ("--loop-ms=2500", 2.5)]
)
def test_a_loops_period(smi, gpu_sim, monkeypatch, words, seconds):
    def sleep(left):
        assert seconds - 0.4 < left <= seconds
        raise KeyboardInterrupt

    clock = SimpleNamespace(monotonic=lambda: 0, sleep=sleep)
    monkeypatch.setattr("gpuprobe.cli.commands.smi._running.time", clock)
    assert values(smi, "index", *words.split(), "-i", 0) == ["0"]


@pytest.mark.parametrize(
    ("error", "status"),
    [("LIB_RM_VERSION_MISMATCH", 18), ("OPERATING_SYSTEM", 17), ("DRIVER_NOT_LOADED", 9)],
)
def test_a_driver_that_does_not_start(gpu_sim, error, status):
    gpu_sim.fail("nvmlInit", error)
    assert cli("smi", "-L", status=status).stdout == ""


@pytest.mark.parametrize(
    ("error", "cell", "status"),
    [
        ("NO_PERMISSION", "[Insufficient Permissions]", 0),
        (26, "[Requested functionality has been deprecated]", 0),
        ("RESET_REQUIRED", "[GPU requires reset]", 15),
    ],
)
def test_a_cell_has_nvidia_smis_words(smi, gpu_sim, error, cell, status):
    gpu_sim.gpus[0].fail("nvmlDeviceGetPowerUsage", error)
    assert smi("--query-gpu=index,power.draw", "-i", 0, status=status).endswith(f"\n0, {cell}\n")


def test_memory_is_rounded_up(smi, gpu_sim):
    gpu_sim.gpus[0].memory_used = 2**20 + 1
    assert values(smi, "memory.used", "-i", 0) == ["2 MiB"]


@pytest.mark.parametrize(("fault", "status"), [("lost", 15), ("hung", 255)])
@pytest.mark.parametrize("query", ["--query-gpu=index", "--query-compute-apps=pid", "-L"])
def test_the_gpus_that_answer_are_printed(gpu_sim, fault, status, query):
    gpu_sim.gpus[1].lost = fault == "lost"
    if fault == "hung":
        gpu_sim.gpus[1].hang()
    done = cli("smi", query, "--format=csv,noheader", "--timeout", 1, status=status)
    assert len(done.stdout.splitlines()) == (3 if "apps" in query else 7)
    assert "GPU 1" in done.stderr


def test_one_failing_sensor_is_never_passed_off_as_absent(smi, gpu_sim):
    gpu_sim.gpus[0].fail("nvmlDeviceGetPowerUsage", "UNKNOWN")
    assert smi("--query-gpu=index,power.draw", "-i", 0, status=255).endswith("0, [Unknown Error]\n")


@pytest.mark.parametrize(
    ("words", "named", "status"),
    [
        ("--query-gpu=name,utilization.jpeg", "utilization.jpeg", 2),
        ("--query-compute-apps=index", "'index'", 2),
        ("--query-gpu=name --format=xml", "xml", 2),
        ("-pl 100", "-pl", 2),
        ("-lgc 100", "-lgc", 2),
        ("-r", "-r", 2),
        ("dmon", "dmon", 2),
        ("topo", "topo -m", 2),
        ("-L -i 8", "'8'", 6),
        ("-L -i ,", "''", 6),
        ("--query-gpu=,", "no field ''", 2),
        ("-L -l 0.0", "above 0", 2),
    ],
)
def test_what_it_lacks_is_named(gpu_sim, words, named, status):
    done = cli("smi", *words.split(), status=status)
    assert (done.stdout, named in done.stderr) == ("", True)


def test_with_no_driver():
    cli("smi", "-L", env={"GPUPROBE_NVML_LIBRARY": "/none"}, status=12)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_loop_has_one_header_and_fresh_rows(gpu_sim, ending):
    gpu_sim.gpus[0].temperature = 40
    command = ["nvidia-smi", "--query-gpu=temperature.gpu", "--format=csv", "-i", "0", "-lms", "20"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert [child.stdout.readline() for _ in range(3)] == ["temperature.gpu\n", "40\n", "40\n"]
        gpu_sim.gpus[0].temperature = 50
        assert "50\n" in child.stdout
        child.send_signal(ending)
    assert child.returncode == 0


def test_it_imports_no_more_than_a_query_does(gpu_sim):
    code = """
        import sys
        from gpuprobe.cli import main
        main(["query", "name"])
        before = {*sys.modules}
        main(["smi", "--query-gpu=name"])
        print([name for name in {*sys.modules} - before if ".smi" not in name])
    """
    assert python(code).endswith("\n[]")


def test_gputil():
    code = "import GPUtil; print(GPUtil.getAvailable(limit=8), GPUtil.getGPUs()[0].load)"
    done = cli("sim", "--", sys.executable, "-c", code)
    assert done.stdout == "[2, 3, 4, 5, 6, 7] 0.9\n"


@pytest.mark.slow
def test_accelerate(gpu_sim):
    code = "from accelerate.utils.environment import get_gpu_info as info; print(info()[1])"
    assert python(code) == "8"


def test_installing_shadows_nothing():
    assert "nvidia-smi" not in run(sys.executable, "-m", "pip", "show", "-f", "gpuprobe").stdout


def test_query_has_the_same_facts():
    done = cli(
        "query",
        "serial,vbios,mig_mode_pending,ecc_mode",
        "--no-header",
        "--node",
        DUMP,
        "-d",
        "GPU-1111",
    )
    assert done.stdout == "1320000000001,92.00.19.00.10,1,1\n"


def test_a_lost_gpu_fails_the_bare_command_and_its_own_uuid(gpu_sim):
    assert "H100" in cli("smi", "-i", 1).stdout
    gpu_sim.gpus[0].lost = True
    assert "H100" in cli("smi", status=15).stdout
    cli("smi", "-L", "-i", gpu_sim.gpus[0].uuid, status=15)
