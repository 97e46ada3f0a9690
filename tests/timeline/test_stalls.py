"""Stalls of real processes."""

import gc
import math
import os
import queue
import signal
import sys
import threading

import pytest
from support import cli, needs_a_gil, run, wait_until
from timelines import job, report

import gpuprobe

pytestmark = pytest.mark.gpu_sim("single")

STUCK = """if 1:
    import ctypes, resource, sys, time, gpuprobe
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def stuck(password="hunter2"):
        print(flush=True)
        (ctypes.PyDLL(None) if sys.argv[2] == "gil" else time).sleep(600)
    on_stall = sys.argv[3] or None
    with gpuprobe.Timeline(sys.argv[1], stall_after=0.2, on_stall=on_stall), gpuprobe.span("load"):
        stuck()
"""
stuck_in_python_or_with_the_gil = pytest.mark.parametrize(
    "how", ["python", pytest.param("gil", marks=needs_a_gil)]
)


@pytest.mark.parametrize(
    ("util", "power", "cause"), [(100, 105, "spinning"), (0, 70, "idle"), (100, 600, "working")]
)
def test_it_is_told_once_with_what_the_gpu_did(gpu_sim, caplog, util, power, cause):
    gpu_sim.gpus[0].gpu_util, gpu_sim.gpus[0].power = util, power
    told = queue.SimpleQueue()
    with gpuprobe.Timeline(stall_after=0.4, on_stall=told.put) as timeline:
        with gpuprobe.span("load"):
            finding = told.get(timeout=30)
        [later] = timeline.summary().findings
    assert (finding.code, finding.cause, told.empty()) == ("stalled", cause, True)
    assert "in 'load', at test_it_is_told_once" in finding.message
    assert ("recovered" in finding.message, "recovered" in later.message) == (False, True)
    [logged] = [each for each in caplog.messages if "stalled" in each]
    assert "Thread MainThread" in logged


def test_a_function_may_take_no_argument_and_may_fail(caplog):
    called = threading.Event()
    with gpuprobe.Timeline(stall_after=0.1, on_stall=lambda: (called.set(), 1 / 0)):
        wait_until(lambda: "on_stall has failed" in caplog.text)
    assert called.is_set()


@stuck_in_python_or_with_the_gil
def test_the_file_has_it_while_it_lasts(tmp_path, how):
    sign = '"gil":true' if how == "gil" else "gpuprobe_stacks"
    with job(STUCK, tmp_path, how, "") as child:
        wait_until(lambda: any(sign in path.read_text() for path in tmp_path.glob("*.json")))
        first, *rest = cli("report", tmp_path).stdout.splitlines()
        assert child.poll() is None
    assert first.startswith("! The job stalled for")
    assert ("held the GIL" in first, "in stuck" in "".join(rest)) == (how == "gil", how != "gil")
    assert not any("hunter2" in path.read_text() for path in tmp_path.iterdir())


@stuck_in_python_or_with_the_gil
def test_abort(tmp_path, how, sanitized):
    if sanitized:
        pytest.skip("a sanitizer takes an abort for a fault")
    done = run(sys.executable, "-c", STUCK, tmp_path, how, "abort", status=-signal.SIGABRT)
    found = report(tmp_path)
    assert "at stuck (<string>, line 6)" in found["findings"][0]["message"]
    assert "aborted" in found["processes"][0]["ending"]
    assert "line 6 in stuck" in done.stderr


def test_a_suspension_is_no_stall(tmp_path):
    code = """
        import sys, time, gpuprobe
        with gpuprobe.Timeline(sys.argv[1], stall_after=1):
            print(flush=True)
            while True:
                with gpuprobe.span("step"):
                    time.sleep(0.02)
    """
    with job(code, tmp_path) as child:
        os.kill(child.pid, signal.SIGSTOP)
        threading.Event().wait(1.2)
        os.kill(child.pid, signal.SIGCONT)
        wait_until(
            lambda: report(tmp_path)["processes"][0]["spans"].get("step", {}).get("count", 0) > 5
        )
        assert report(tmp_path)["findings"] == []


def test_it_leaves_the_collector_as_it_was():
    before = [*gc.callbacks]
    with gpuprobe.Timeline(stall_after=math.inf) as timeline, gpuprobe.Timeline():
        for _ in range(3):
            with gpuprobe.span("step"):
                gc.collect()
    [totals] = timeline._record().totals
    assert totals["gc"] == pytest.approx(totals["seconds"] - totals["longest"], rel=0.5)
    assert gc.callbacks == before


@pytest.mark.parametrize(
    "options",
    [
        *({"stall_after": each} for each in (0, -1, math.nan, "5", True)),
        *({"on_stall": each} for each in ("kill", 3, gpuprobe.aio.snapshot)),
    ],
)
def test_a_wrong_option(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        gpuprobe.Timeline(**options)
