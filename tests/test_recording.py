"""`gpuprobe record`, `plot` and `watch`."""

import codecs
import os
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest
from support import GIB, ROOT, cli, run, wait_until

from gpuprobe.cli._reading import Unreadable, read_recording

SAMPLE = ROOT / "tests/cases/recording-v1.csv"  # Every later release must read it, unchanged.
GPUPROBE = (sys.executable, "-m", "gpuprobe")
JOB = """
import sys, time, gpuprobe.sim
gpuprobe.sim.current().gpus[4].memory_used = 9 << 30
time.sleep(0.3)
print("out")
sys.exit(3)
"""


def test_record_samples_and_passes_on_the_status(gpu_sim, tmp_path):
    path = tmp_path / "run.csv"
    gpu_sim.gpus[5].name = '=cmd|"x",\x1b[2J'
    done = cli("record", "-o", path, "-d", "4,5", "--", sys.executable, "-c", JOB, status=3)
    assert done.stdout == "out\n"
    assert re.search(r"cuda:4 +9.0 GiB .* J", done.stderr)
    assert "\x1b" not in done.stderr
    assert path.read_text().splitlines()[0] == SAMPLE.read_text().splitlines()[0]
    frame = pd.read_csv(path)
    assert frame.groupby("cuda_ordinal").memory_used_bytes.max().to_dict() == {
        4: 9 * GIB,
        5: gpu_sim.gpus[5].memory_used,
    }
    assert frame.name[1] == '\'=cmd|"x",?[2J'
    assert frame.time_s.is_monotonic_increasing


def test_record_loses_no_file(gpu_sim, tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("mine")
    assert "--force" in cli("record", "-o", path, "--", "true", status=1).stderr
    cli("record", "-f", "-o", path, "--", "no-such-program", status=127)
    cli("record", "-f", "-o", path, "-i", "0", "--", "true", status=2)
    assert path.read_text() == "mine"
    assert "No such file" in cli("record", "-o", path.parent / "a/b", "--", "true", status=1).stderr
    cli("record", "-f", "-o", path, "--", "true")
    assert len(read_recording(path)) == 8


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_record_under_a_signal(gpu_sim, tmp_path, number, status):
    path = tmp_path / "run.csv"
    command = [*GPUPROBE, "record", "-o", path, "--", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as recorder:
        wait_until(lambda: path.exists() and path.read_text().count("\n") > 80)
        recorder.send_signal(number)
        assert recorder.wait(30) == status
    assert pd.read_csv(path).time_s.max() > 0.8


def test_record_ends_though_the_driver_hangs(gpu_sim, tmp_path):
    hang = "import gpuprobe.sim; gpuprobe.sim.current().hang()"
    assert (
        "stale" in cli("record", "-o", tmp_path / "a.csv", "--", sys.executable, "-c", hang).stderr
    )


def european(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


RESAVED = {
    "bom and crlf": lambda t: codecs.BOM_UTF8 + t.replace("\n", "\r\n").encode(),
    "decimal commas": lambda t: european(t).encode("cp1252"),
    "utf-16 tabs": lambda t: t.replace(",", "\t").encode("utf-16"),
    "title and empty rows": lambda t: f"sep=;\nMy run;;\n\n{european(t)};;;\n".encode(),
    "grouped digits": lambda t: european(t).replace("85520809984", "85.520.809.984").encode(),
    "exponents": lambda t: t.replace("85520809984", "8.5520809984E+10").encode(),
    "sorted": lambda t: "\n".join([t.splitlines()[0], *t.splitlines()[:0:-1]]).encode(),
    "killed": lambda t: (t + "9.0,0,0,GPU-c").encode(),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_resaved_file_reads_the_same(how, tmp_path):
    (tmp_path / "a.csv").write_bytes(RESAVED[how](SAMPLE.read_text()))
    assert read_recording(tmp_path / "a.csv") == read_recording(SAMPLE)


def test_the_stored_format_reads_as_pandas_reads_it():
    ours, frame = read_recording(SAMPLE)["cuda:1 H100 80GB HBM3 (simulated)"], pd.read_csv(SAMPLE)
    assert len(ours) == 7
    for column, values in ours.items():
        assert values == frame[frame.cuda_ordinal == 1][column].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: "", "no line has the column time_s"),
        (lambda t: t.splitlines()[0], "no samples"),
        (lambda t: t.replace("605.5", "5-Jun", 1), "line 2 has '5-Jun' under power_watts"),
        (lambda t: european(t).replace("605,5", "605.5", 1), "line 2 has '605.5'"),
        (lambda t: t.replace("605.5", "605,5", 1), "line 2 has more cells"),
        (lambda t: t + t, "second recording"),
        (lambda t: "PK\3\4", "Save it as CSV"),
    ],
)
def test_what_cannot_be_read_is_named(change, message, tmp_path):
    (tmp_path / "a.csv").write_text(change(SAMPLE.read_text()))
    with pytest.raises(Unreadable, match=message):
        read_recording(tmp_path / "a.csv")


def test_plot(tmp_path):
    path = tmp_path / "run.csv"
    path.write_text(SAMPLE.read_text().replace("H100", "$\\nothing$"))
    cli("plot", path)
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in cli("plot", path, status=1).stderr
    cli("plot", path, "--force")
    (tmp_path / "matplotlib.py").write_text("raise ModuleNotFoundError(name=__name__)")
    without = cli("plot", path, "-f", env={"PYTHONPATH": str(tmp_path)}, status=1)
    assert "gpuprobe[plot]" in without.stderr


@pytest.mark.parametrize("columns", [80, 140])
def test_watch_fits_and_shows_a_lost_gpu(gpu_sim, columns):
    gpu_sim.gpus[0].name = "[red]\x1b[2J"
    gpu_sim.gpus[1].lost = True
    output = cli(
        "watch",
        "-n",
        "2",
        "-i",
        "0.05",
        env={"COLUMNS": str(columns), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    ).stdout
    assert max(map(len, output.splitlines())) <= columns
    assert re.search(r"68.1 / 79.6 GiB +▇+ +90% +▇+ +606 W +70°C", output)
    assert ("[red]?[2J" in output, "\x1b" in output, "is lost" in " ".join(output.split())) == (
        True,
        False,
        True,
    )


def test_watch_in_a_terminal_reports_a_hang_and_leaves_on_ctrl_c(gpu_sim):
    ours, theirs = os.openpty()
    child = subprocess.Popen(
        [*GPUPROBE, "watch", "-i", "0.05"], stdout=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    for awaited in (b"606 W", b"STALE"):
        while awaited not in shown:
            shown += os.read(ours, 65536)
        gpu_sim.hang()
    child.send_signal(signal.SIGINT)
    while b"\x1b[?25h" not in shown:  # The cursor is back.
        shown += os.read(ours, 65536)
    assert child.wait(30) == 0
    os.close(ours)


@pytest.mark.parametrize("redirection", ["2>/dev/full", ">&-", "2>&-"])
def test_the_status_survives_a_summary_that_cannot_be_printed(gpu_sim, tmp_path, redirection):
    script = f'"$0" -m gpuprobe record -o run.csv -- sh -c "exit 3" {redirection}'
    assert run("sh", "-c", script, sys.executable, cwd=tmp_path, status=3).stdout == ""
    assert len(read_recording(tmp_path / "run.csv")) == 8


@pytest.mark.parametrize("by_key", [False, True])
def test_in_a_terminal_the_command_gets_one_sigint(gpu_sim, tmp_path, by_key):
    code = """if True:
        import signal, sys, time
        got = []
        signal.signal(signal.SIGINT, lambda *_: got.append(1))
        time.sleep(0.1)
        print("ready", flush=True)
        time.sleep(1.5)
        sys.exit(10 + len(got))
    """
    ours, theirs = os.openpty()
    command = ["setsid", "--ctty", *GPUPROBE, "record", "-o", tmp_path / "a", "--", sys.executable]
    with subprocess.Popen([*command, "-c", code], stdin=theirs, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        os.write(ours, b"\x03") if by_key else recorder.send_signal(signal.SIGINT)
        assert recorder.wait(30) == 11
    os.close(ours)
    os.close(theirs)


def test_more_metrics_are_recorded_and_drawn(gpu_sim, tmp_path):
    path, more = tmp_path / "run.csv", "tensor_active,power,fan_speed,clock_reasons"
    done = cli("record", "-o", path, "-d", "0", "-m", more, "-m", "pcie_tx", "--", "true")
    assert re.search(r"tensor_active mean/peak.*\ncuda:0 +45% / 45% +- +0x0", done.stderr)
    frame, released = pd.read_csv(path), SAMPLE.read_text().partition("\n")[0].split(",")
    added = {"tensor_active_percent": 45, "clock_reasons": 0, "pcie_tx_bytes_per_second": 360 << 20}
    assert list(frame)[: len(released)] == released
    assert frame[list(added)].iloc[0].to_dict() == added
    assert frame.fan_speed_percent.isna().all()
    cli("plot", path, "-o", tmp_path / "run.svg")
    drawn = (tmp_path / "run.svg").read_text()
    assert ("tensor_active" in drawn, "pcie_tx" in drawn, "fan_speed" in drawn) == (
        True,
        True,
        False,
    )


def test_watch_shows_more_metrics(gpu_sim):
    output = cli(
        "watch", "-n", "1", "-d", "0", "-m", "sm_clock,fan_speed,sm_active,nvlink_rx"
    ).stdout
    assert re.search(r"(?s)sm_clock.*0 +1410 MHz +- +81%.*nvlink_rx.*17.6 GiB/s", output)


def test_record_says_when_a_gpu_was_lost(gpu_sim, tmp_path):
    lose = "import gpuprobe.sim; gpuprobe.sim.current().gpus[5].lost = True"
    done = cli("record", "-o", tmp_path / "a.csv", "--", sys.executable, "-c", lose)
    assert re.findall(r"(cuda:\d): The results are partial from .*GPU is lost", done.stderr) == [
        "cuda:5"
    ]
