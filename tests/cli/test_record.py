"""`gpuprobe record`."""

import io
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from support import GIB, ROOT, cli, run, wait_until

import gpuprobe
from gpuprobe._recording.reading import read_recording

pytestmark = pytest.mark.slow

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
    assert path.read_text().splitlines()[0] == SAMPLE.read_text().splitlines()[0] + ",unix_time_s"
    frame = pd.read_csv(path)
    assert frame.groupby("cuda_ordinal").memory_used_bytes.max().to_dict() == {
        4: 9 * GIB,
        5: gpu_sim.gpus[5].memory_used,
    }
    assert frame.name[1] == '\'=cmd|"x",?[2J'
    assert frame.time_s.is_monotonic_increasing


def test_a_recording_outlives_a_command_that_clears_its_folder(gpu_sim, tmp_path):
    (path := tmp_path / "out/run.csv").parent.mkdir()
    cli("record", "-o", path, "--", "rm", "-r", path.parent)
    assert len(read_recording(path)) == 8
    replaces = f"rm {path}; echo mine > {path}"
    done = cli("record", "-f", "-o", path, "--", "sh", "-c", replaces, status=1)
    assert (path.read_text(), "recorded" in done.stderr) == ("mine\n", False)


def test_a_recording_that_is_moved_or_emptied(gpu_sim, tmp_path):
    done = cli("record", "-o", "a.csv", "--", "mv", "a.csv", "b.csv", cwd=tmp_path)
    assert "has moved a.csv" in done.stderr
    assert len(read_recording(tmp_path / "b.csv")) == 8
    empties = ": > c.csv; until grep -q GPU- c.csv; do sleep 0.1; done"
    done = cli("record", "-o", "c.csv", "--", "sh", "-c", empties, cwd=tmp_path)
    assert "starts again" in done.stderr
    assert len(read_recording(tmp_path / "c.csv")) == 8


def test_two_recorders_do_not_write_one_file(gpu_sim, tmp_path):
    recorder = *GPUPROBE, "record", "-f", "-o", tmp_path / "run.csv", "--"
    assert "another program is writing it" in run(*recorder, *recorder, "true", status=1).stderr
    assert len(read_recording(tmp_path / "run.csv")) == 8


def test_a_recorder_that_was_suspended_says_what_it_missed(gpu_sim, tmp_path):
    job = "kill -STOP $PPID; sleep 1.5; kill -CONT $PPID"
    done = cli("record", "-o", tmp_path / "run.csv", "--", "sh", "-c", job)
    assert "the recorder was suspended for" in done.stderr
    assert "not answering" not in done.stderr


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
    assert list(frame)[: len(released) + 1] == [*released, "unix_time_s"]
    assert frame[list(added)].iloc[0].to_dict() == added
    assert frame.fan_speed_percent.isna().all()
    said = cli("plot", path, "-o", tmp_path / "run.svg").stderr
    assert "no panel for fan_speed_percent: every cell is empty" in said
    drawn = (tmp_path / "run.svg").read_text()
    assert ("tensor_active" in drawn, "pcie_tx" in drawn, "fan_speed" in drawn) == (
        True,
        True,
        False,
    )


def test_record_says_when_a_gpu_was_lost(gpu_sim, tmp_path):
    lose = "import gpuprobe.sim; gpuprobe.sim.current().gpus[5].lost = True"
    done = cli("record", "-o", tmp_path / "a.csv", "--", sys.executable, "-c", lose)
    assert re.findall(r"(cuda:\d): The results are partial from .*GPU is lost", done.stderr) == [
        "cuda:5"
    ]


def test_standard_output_has_the_csv_and_nothing_of_the_commands(gpu_sim, tmp_path):
    (tmp_path / "all.csv").write_text("mine\n")
    script = '"$0" -m gpuprobe record -o - -d 4 -- "$0" -c "$1" >>all.csv'
    began = time.time()
    done = run("sh", "-c", script, sys.executable, JOB, cwd=tmp_path, status=3)
    mine, _, text = (tmp_path / "all.csv").read_text().partition("\n")
    frame = pd.read_csv(io.StringIO(text))
    assert (mine, os.listdir(tmp_path)) == ("mine", ["all.csv"])
    assert (frame.memory_used_bytes.max(), frame.isna().any(axis=None)) == (9 * GIB, False)
    assert re.match(r"out\ngpuprobe: recorded .* in standard output", done.stderr)
    assert frame.unix_time_s.between(began, time.time()).all()
    assert np.ptp(frame.unix_time_s - frame.time_s) < 0.25 < frame.time_s.max()


@pytest.mark.parametrize(
    ("words", "status", "message", "files"),
    [
        ("-o - -- touch ran >/dev/full", 1, "standard output: No space left", []),
        ("-o - -- touch ran >&-", 1, "standard output: it is closed", []),
        ("-o - -- echo out 2>&- | grep -c ^out", 1, "", []),
        ("-o ./- -- true", 0, "recorded", ["-"]),
        ("-o a.csv --", 2, "needs `-- COMMAND`", []),
        ("-o a.csv -m own_memory", 2, "there is no command", []),
    ],
)
def test_odd_outputs(gpu_sim, tmp_path, words, status, message, files):
    script = f'"$0" -m gpuprobe record {words}'
    assert message in run("sh", "-c", script, sys.executable, cwd=tmp_path, status=status).stderr
    assert os.listdir(tmp_path) == files


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_without_a_command_a_signal_ends_a_whole_recording(gpu_sim, tmp_path, number):
    path = tmp_path / "run.csv"
    command = [*GPUPROBE, "record", "-o", path, "-i", "600", "-d", "4,5"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
        assert "Ctrl-C ends it" in recorder.stderr.readline()
        gpu_sim.gpus[5].memory_used = 9 * GIB
        recorder.send_signal(number)
        assert re.search(r"cuda:5 +9.0 GiB .* J", recorder.stderr.read())
    frame = pd.read_csv(path)
    assert (recorder.returncode, [*frame.cuda_ordinal]) == (0, [4, 5, 4, 5])
    assert frame.memory_used_bytes[3] == 9 * GIB


def test_without_a_command_it_ends_when_its_reader_leaves(gpu_sim):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*GPUPROBE, "record", "-o", "-"], **pipes) as recorder:
        assert recorder.stdout.readline().startswith(b"time_s,")
        recorder.stdout.close()
        assert (recorder.wait(30), recorder.stderr.read().count(b"\n")) == (141, 1)


def test_a_command_outlasts_the_reader_of_its_recording(gpu_sim):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*GPUPROBE, "record", "-o", "-", "--", "sh", "-c", "cat; exit 3"]
    with subprocess.Popen(command, **pipes) as recorder:
        recorder.stdout.readline()
        recorder.stdout.close()
        assert b"The command goes on unrecorded" in recorder.stderr.readline()
        recorder.stdin.close()
        assert recorder.wait(30) == 3


BUSY_JOB = """
import os, sys, time, gpuprobe.sim
machine = gpuprobe.sim.current()
if os.fork():
    sys.exit(os.wait()[1])
for gpu in machine.gpus[4:6]:
    gpu.add_process(os.getpid(), 2 << 30)
machine.gpus[5].add_process(int(sys.argv[1]), 5 << 30)
machine.gpus[5].clock_reasons = 0x20
machine.gpus[5].raise_xid(31)
while "2147483648\\n" not in open("run.csv").read():
    time.sleep(0.05)
time.sleep(1)
for gpu in machine.gpus[4:6]:
    gpu.clear_processes()
"""


def test_record_tells_the_commands_processes_from_others_and_warns(gpu_sim, tmp_path):
    job = (sys.executable, "-c", BUSY_JOB, os.getpid())
    done = cli("record", "-o", "run.csv", "-d", "4,5", "-m", "own_memory", "--", *job, cwd=tmp_path)
    frame = pd.read_csv(tmp_path / "run.csv")
    assert [*frame.groupby("cuda_ordinal").own_memory_bytes.max()] == [2 * GIB, 2 * GIB]
    assert re.findall(r"! (cuda:\d): (\w+ \w+)", done.stderr) == [
        ("cuda:5", "Throttled by"),
        ("cuda:5", "Xid 31"),
        ("cuda:5", "Another process"),
    ]


def in_shell(script, folder, status):
    function = 'gpuprobe() { "$0" -m gpuprobe "$@"; }'
    return run("sh", "-c", f"{function}; {script}", sys.executable, cwd=folder, status=status)


@pytest.mark.parametrize(
    ("program", "status", "message"),
    [("#!/absent\n", 127, "interpreter is missing"), ("\x7fELF", 126, "Exec format error")],
    ids=["interpreter", "format"],
)
def test_a_command_that_cannot_start_changes_no_file(gpu_sim, tmp_path, program, status, message):
    (tmp_path / "job").write_text(program)
    (tmp_path / "job").chmod(0o755)
    (tmp_path / "old.csv").write_text("mine")
    for name in ("old.csv", "new.csv"):
        error = cli("record", "-f", "-o", name, "--", "./job", cwd=tmp_path, status=status).stderr
        assert (message in error, "recorded" in error) == (True, False)
    assert sorted(os.listdir(tmp_path)) == ["job", "old.csv"]
    assert (tmp_path / "old.csv").read_text() == "mine"


@pytest.mark.parametrize(
    "words",
    ["record -f -o old.png -- touch ran", f"plot '{SAMPLE}' -f -o old.png"],
    ids=["record", "plot"],
)
def test_a_full_disk_costs_no_old_file(gpu_sim, tmp_path, words):
    (tmp_path / "old.png").write_text("mine")
    done = in_shell(f"ulimit -f 1; gpuprobe {words}", tmp_path, 1)
    assert "Cannot write old.png: File too large. Make room" in done.stderr
    assert (done.stdout, os.listdir(tmp_path)) == ("", ["old.png"])
    assert (tmp_path / "old.png").read_text() == "mine"


@pytest.mark.parametrize(("own", "status"), [(0, 1), (3, 3)])
def test_a_disk_that_fills_leaves_whole_rows_and_a_true_status(gpu_sim, tmp_path, own, status):
    script = f'ulimit -f 8; exec "$0" -m gpuprobe record -o a.csv -- sh -c "cat; exit {own}"'
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["sh", "-c", script, sys.executable], cwd=tmp_path, **pipes) as recorder:
        assert "The command goes on unrecorded" in recorder.stderr.readline()
        recorder.stdin.close()
        rest = recorder.stderr.read()
    assert f"a.csv is incomplete. The command exited with {own}" in rest
    assert (recorder.returncode, "recorded" in rest) == (status, False)
    text = (tmp_path / "a.csv").read_text()
    assert text.endswith("\n")
    assert read_recording(tmp_path / "a.csv").rows == text.count("\n") - 1


@pytest.mark.gpu_sim("single")
def test_our_own_command_is_no_stranger_after_its_end(gpu_sim, tmp_path):
    code = "import os; from gpuprobe import sim; sim.current().gpus[0].add_process(os.getpid(), 9)"
    said = cli("record", "-o", tmp_path / "run.csv", "--", sys.executable, "-c", code).stderr
    assert len(gpuprobe.device(0).processes()) == 1
    assert "Another process" not in said
