"""A file says how its process ended, and no record is lost without a word."""

import json
import signal
import sys

import pytest
from support import cli, run
from timelines import report

pytestmark = pytest.mark.gpu_sim("single")

START = "import os, signal, sys, time, gpuprobe\ntimeline = gpuprobe.Timeline(sys.argv[1])\n"
TERMINATE = "os.kill(os.getpid(), 15); time.sleep(60)"


@pytest.mark.parametrize(
    ("code", "status", "ending"),
    [
        ("with timeline: pass", 0, "it finished"),
        ("with timeline: sys.exit()", 0, "it finished"),
        ("with timeline: sys.exit(3)", 3, "it exited with status 3 in"),
        ("with timeline: sys.exit('no data')", 1, "it exited with status 1 (no data) in"),
        ("timeline.start(); sys.exit(3)", 3, "the program exited with status 3"),
        ("timeline.start()", 0, "the program exited with status 0"),
        ("timeline.start()\ntry: 1 / 0\nfinally: timeline.stop()", 1, "it raised ZeroDivision"),
        ("try: 1 / 0\nexcept Exception: timeline.start().stop()", 0, "it finished"),
        (
            f"signal.signal(15, lambda *_: sys.exit())\nwith timeline: {TERMINATE}",
            0,
            "it was stopped by SIGTERM, and exited with status 0",
        ),
        (
            "def leave(number, frame): timeline.stop(); os._exit(0)\n"
            f"signal.signal(15, leave); timeline.start(); {TERMINATE}",
            0,
            "it was stopped by SIGTERM",
        ),
        (
            "def leave(number, frame): del number, frame; sys.exit(0)\n"
            f"signal.signal(15, leave)\nwith timeline: {TERMINATE}",
            0,
            "it was stopped by SIGTERM, and exited with status 0",
        ),
        (
            "def leave(*_): sys.exit(0)\nsignal.signal(15, leave)\nwith timeline: leave()",
            0,
            "it finished",
        ),
        ("def f():\n with timeline: yield\nfor _ in f(): break", 0, "it finished"),
        (r"with timeline: raise OSError('\n\none:\n  two')", 1, "it raised OSError: one: two in"),
        pytest.param(
            "with timeline: raise ExceptionGroup('a', [ExceptionGroup('b', [MemoryError('c')])])",
            1,
            "it raised MemoryError: c",
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="no ExceptionGroup"),
        ),
    ],
)
def test_the_ending(tmp_path, code, status, ending):
    run(sys.executable, "-c", START + code, tmp_path, status=status)
    [path] = tmp_path.iterdir()
    assert json.loads(path.read_text())[-1]["args"]["ending"].startswith(ending)


@pytest.mark.parametrize("last", ["pass", "1 / 0"])
def test_a_forked_worker_that_never_stops_its_timeline(tmp_path, last):
    code = f"""if 1:
        import multiprocessing
        def work():
            gpuprobe.Timeline(sys.argv[1]).start()
            with gpuprobe.span("step"):
                {last}
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    run(sys.executable, "-c", START + code, tmp_path)
    [process] = report(tmp_path)["processes"]
    assert (process["state"], process["spans"]["step"]["count"]) == ("ended", 1)
    if last == "pass" or sys.version_info < (3, 12):  # Later ones do not tell of the exception.
        ending = "the program exited" if last == "pass" else "it raised ZeroDivisionError"
        assert process["ending"].startswith(ending)


@pytest.mark.parametrize("has_csv", [False, True])
def test_record_names_the_signal_that_it_passed_on(tmp_path, has_csv):
    code = "signal.signal(15, lambda *_: sys.exit()); os.kill(os.getppid(), 15); time.sleep(60)"
    options = "--timeline", tmp_path, *("-o", tmp_path / "run.csv") * has_csv
    cli("record", *options, "--", sys.executable, "-c", f"import os, signal, sys, time; {code}")
    [process] = report(tmp_path)["processes"]
    assert process["ending"] == "the command exited with status 0 after SIGTERM"


@pytest.mark.skipif(sys.platform != "linux", reason="no real-time signals")
def test_record_names_a_real_time_signal(tmp_path):
    number = signal.SIGRTMIN + 1
    cli(
        "record",
        "--timeline",
        tmp_path,
        "--",
        "sh",
        "-c",
        f"kill -{number} $$",
        status=128 + number,
    )
    assert report(tmp_path)["processes"][0]["ending"].endswith(f"(signal {number}, SIGRTMIN+1)")


@pytest.mark.parametrize("harm", ["rm -r $0", "truncate -s 0 $0/*", "rm $0/*", "echo x | tee $0/*"])
def test_a_record_that_the_command_harms_is_written_again(tmp_path, harm):
    folder = tmp_path / "runs"
    cli("record", "--timeline", folder, "--", "sh", "-c", f"sleep 0.3; {harm}", folder)
    [process] = report(folder)["processes"]
    assert (process["ending"], process["spans"]["sh"]["count"]) == (
        "the command exited with status 0",
        1,
    )


def test_a_record_that_cannot_be_written_again_is_status_1(tmp_path):
    folder = tmp_path / "runs"
    command = "sh", "-c", "rm -r $0; touch $0", folder
    assert "could not be" in cli("record", "--timeline", folder, "--", *command, status=1).stderr


def test_children_that_leave_through_c_write_nothing(tmp_path):
    code = """if 1:
        import ctypes
        with timeline:
            for _ in range(40):
                for _ in range(200):
                    with gpuprobe.span("step"):
                        pass
                if not (pid := os.fork()):
                    ctypes.PyDLL(None).exit(0)
                os.waitpid(pid, 0)
                time.sleep(0.01)
    """
    run(sys.executable, "-c", START + code, tmp_path)
    [path] = tmp_path.iterdir()
    # One that is open during a write has a beginning and an end of its own.
    spans = [each["ts"] for each in json.loads(path.read_text()) if each["ph"] in "XB"]
    assert len(spans) == len(set(spans)) == 8000
