"""The command line when it is suspended, or its standard streams fail."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import run, wait_until

import gpuprobe

GPUPROBE = (sys.executable, "-m", "gpuprobe")


def in_shell(script, folder, status):
    function = 'gpuprobe() { "$0" -m gpuprobe "$@"; }'
    return run("sh", "-c", f"{function}; {script}", sys.executable, cwd=folder, status=status)


def suspend(process, number=signal.SIGSTOP):
    process.send_signal(number)
    wait_until(lambda: Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2][0] == "T")
    time.sleep(0.1)  # Longer than any wait that it was in.


@pytest.mark.parametrize("words", [("record", "-o", "run.csv"), ("sim",)], ids=lambda w: w[0])
def test_a_suspended_wrapper_carries_on_and_invents_no_signal(gpu_sim, tmp_path, words):
    code = """if True:
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print(flush=True)
        for _ in range(2):
            print(signal.sigwaitinfo([signal.SIGUSR1]).si_signo, flush=True)
        sys.stdin.read()
        sys.exit(10 + len(signal.sigpending()))
    """
    command = [*GPUPROBE, *words, "--", sys.executable, "-c", code]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path
    ) as wrapper:
        wrapper.stdout.readline()
        for _ in range(2):
            suspend(wrapper)
            wrapper.send_signal(signal.SIGUSR1)  # As `kill %1` signals a stopped job.
            wrapper.send_signal(signal.SIGCONT)
            assert int(wrapper.stdout.readline()) == signal.SIGUSR1
            suspend(wrapper)
            wrapper.send_signal(signal.SIGCONT)
        wrapper.stdin.close()
        assert wrapper.wait(30) == 10


def test_a_suspended_wait_carries_on(gpu_sim, tmp_path):
    gpu_sim.gpus[0].memory_used = 70 << 30
    with subprocess.Popen([*GPUPROBE, "wait", "--free", "40GiB"], cwd=tmp_path) as waiter:
        wait_until(lambda: gpu_sim.calls("nvmlDeviceGetMemoryInfo_v2") > 2)
        suspend(waiter)
        gpu_sim.gpus[0].memory_used = 0
        waiter.send_signal(signal.SIGCONT)
        assert waiter.wait(30) == 0


@pytest.mark.parametrize(
    "words", ["", "--json", "--help", "query power", "doctor", "metrics", "watch -n 1"]
)
def test_a_full_standard_output_is_an_error(gpu_sim, tmp_path, words):
    assert in_shell(f"gpuprobe {words} >/dev/full", tmp_path, 1).stderr == (
        "gpuprobe: Cannot write to standard output: No space left on device. Send it elsewhere.\n"
    )


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("query power >&-", 1),
        ("capture -o a.json >&-", 0),
        ("query nonsense 2>&-", 2),
        ("wait --free 70GiB --timeout 0 2>/dev/full", 124),
        ("sim -- sh -c 'exit 3' 2>/dev/full", 3),
    ],
)
def test_the_status_is_true_without_a_stream(gpu_sim, tmp_path, script, status):
    done = in_shell(f"gpuprobe {script}", tmp_path, status)
    assert (done.stdout, "Traceback" in done.stderr) == ("", False)


def test_a_reader_that_has_left_is_no_error_to_print(gpu_sim):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(GPUPROBE, stdout=writing, stderr=subprocess.PIPE, cwd="/")
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_reader_that_has_left_does_not_cost_the_trace(gpu_sim, tmp_path):
    with gpuprobe.Timeline(tmp_path / "runs"), gpuprobe.span("rollout"):
        pass
    reading, writing = os.pipe()
    os.close(reading)
    command = *GPUPROBE, "report", "runs", "--trace", "trace.json"
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run(command, stdout=writing, cwd=tmp_path, env=unbuffered)
    os.close(writing)
    assert done.returncode == 141
    assert '"rollout"' in (tmp_path / "trace.json").read_text()
