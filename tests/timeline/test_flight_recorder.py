"""Timelines' files, and `gpuprobe report`."""

import json
import shutil
import sys
import time

import pytest
from support import ROOT, cli, run, wait_until
from timelines import assert_nested, job, report

from gpuprobe import Timeline, span

pytestmark = [pytest.mark.slow, pytest.mark.gpu_sim("single")]
SAMPLE = ROOT / "tests/cases/v1.timeline.json"

HOLDS_THE_GIL = """
    import ctypes, sys, time, gpuprobe
    with gpuprobe.Timeline(sys.argv[1]), gpuprobe.span("epoch"):
        for _ in range(3):
            with gpuprobe.span("step"):
                time.sleep(0.1)
        with gpuprobe.span("step"), gpuprobe.span("all_reduce"):
            print(flush=True)
            ctypes.PyDLL(None).sleep(600)
"""


def record(folder, *names):
    with Timeline(folder) as timeline:
        for name in names:
            with span(name):
                pass
    return timeline.path


def test_a_job_that_is_killed_while_it_holds_the_gil(gpu_sim, tmp_path):
    with job(HOLDS_THE_GIL, tmp_path):
        [path] = tmp_path.iterdir()
        assert report(tmp_path)["processes"][0]["state"] == "running"
        gpu_sim.gpus[0].memory_used, raised = 2**30, time.time()
        gpu_sim.gpus[0].raise_xid(79)
        wait_until(lambda: b"1073741824" in path.read_bytes().partition(b"Xid 79")[2])
        time.sleep(0.3)
    [process] = report(tmp_path)["processes"]
    assert (process["state"], process["ending"]) == ("cut", None)
    assert [each["name"] for each in process["open_spans"]] == ["epoch", "step", "all_reduce"]
    assert (process["spans"]["step"]["count"], process["spans"]["step"]["open"]) == (3, 1)
    assert process["last_readings"][0]["metrics"]["memory_used"] == 2**30
    [event] = process["events"]
    assert event["xid"] == 79
    assert raised - 0.01 <= event["time"] <= process["last_time"]

    done = cli("report", tmp_path, "--trace", tmp_path / "all.json", "--last", 600)
    for words in ("it was killed", "Open: all_reduce, since", "memory_used 1.0 GiB", "Xid 79"):
        assert words in done.stdout
    assert "step: 3 ended" in done.stdout
    events = json.loads((tmp_path / "all.json").read_text())["traceEvents"]
    spans = [each for each in events if each["ph"] == "X"]
    assert sorted(each["name"] for each in spans) == ["all_reduce", "epoch", *["step"] * 4]
    assert_nested(spans)


def test_a_finished_file_is_json_and_says_how_it_ended(tmp_path):
    with pytest.raises(MemoryError), Timeline(tmp_path) as timeline, span("a"):
        raise MemoryError("out of memory")
    assert json.loads(timeline.path.read_text())[-1]["name"] == "gpuprobe_end"
    [process] = report(tmp_path)["processes"]
    assert process["ending"].startswith("it raised MemoryError: out of memory in test_a_finished")
    assert process["spans"] == timeline.summary().to_dict()["spans"]


def test_one_that_is_never_stopped_ends_with_the_program(tmp_path):
    code = "import sys, gpuprobe; gpuprobe.Timeline(sys.argv[1]).start(); 1 / 0"
    run(sys.executable, "-c", code, tmp_path, status=1)
    assert "ZeroDivisionError" in report(tmp_path)["processes"][0]["ending"]


def test_old_detail_goes_but_not_the_totals_the_xid_or_an_open_span(gpu_sim, tmp_path):
    with Timeline(tmp_path, detail="64KiB") as timeline, span("outer"):
        gpu_sim.gpus[0].raise_xid(13)
        for _ in range(30):
            for _ in range(300):
                with span("step"):
                    pass
            time.sleep(0.05)
            assert timeline.path.stat().st_size < 4 * 2**16
        wait_until(lambda: b'"count":9000' in timeline.path.read_bytes())
        [process] = report(tmp_path)["processes"]
    assert process["spans"]["step"]["count"] == 9000
    assert [each["name"] for each in process["open_spans"]] == ["outer"]
    assert [each["xid"] for each in process["events"]] == [13]


def test_a_removed_file_comes_back_whole(tmp_path):
    with Timeline(tmp_path / "out") as timeline, span("a"):
        wait_until(lambda: timeline.path.stat().st_size)
        shutil.rmtree(tmp_path / "out")
        (tmp_path / "out").mkdir()
    assert report(tmp_path / "out")["processes"][0]["spans"]["a"]["count"] == 1


def test_a_full_disk_is_reported_once_and_stops_nothing(tmp_path):
    code = """if 1:
        import resource, sys, time, gpuprobe
        with gpuprobe.Timeline(sys.argv[1]) as timeline:
            resource.setrlimit(resource.RLIMIT_FSIZE, (8000, -1))
            for _ in range(1500):
                with gpuprobe.span("step"):
                    time.sleep(0.001)
        print(timeline.summary()["step"].count)
    """
    done = run(sys.executable, "-c", code, tmp_path)
    assert (done.stdout, done.stderr.count("cannot write")) == ("1500\n", 1)
    assert len([*tmp_path.iterdir()]) == len(report(tmp_path)["processes"]) == 1


def test_a_rerun_is_kept_apart(tmp_path):
    record(tmp_path, "first")
    record(tmp_path, "second")
    for options, name in (((), "second"), (("--run", 1), "first")):
        found = report(tmp_path, *options)
        assert (found["runs"], [[*each["spans"]] for each in found["processes"]]) == (2, [[name]])
    assert "from 1 to 2" in cli("report", tmp_path, "--run", 3, status=2).stderr


def test_the_ranks_of_a_rerun_are_kept_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, name in ((0, "old"), (1, "old"), (1, "new"), (0, "new")):
        monkeypatch.setenv("RANK", str(rank))
        record(tmp_path, name)
    found = [(each["rank"], *each["spans"]) for each in report(tmp_path)["processes"]]
    assert found == [(0, "new"), (1, "new")]


def test_version_1_opens():
    [process] = report(SAMPLE)["processes"]
    assert [each["name"] for each in process["open_spans"]] == ["epoch", "step", "all_reduce"]
    assert (process["spans"]["step"]["count"], process["events"][0]["xid"]) == (3, 79)
    assert process["spans"]["epoch"]["devices"][0]["peak_memory"] == 2**30


def test_a_cut_file_is_read_as_far_as_it_goes(tmp_path, capsys, nothing_runs):
    from gpuprobe.cli import main

    whole, path, lengths = SAMPLE.read_bytes(), tmp_path / SAMPLE.name, []
    header = whole.index(b"\n", 2) + 1
    for size in [0, 1, 2, 9, header - 1, *range(header, len(whole), 97)]:
        path.write_bytes(whole[:size] + b"\0" * (size > header and size % 2 * 64))
        status = main(["report", str(path), "--json", "--last", "9"])
        out, err = capsys.readouterr()
        if size < header:
            assert (status, "ends before its first line does" in err) == (1, True)
        else:
            lengths.append(json.loads(out)["processes"][0]["last_time"])
            assert main(["report", str(path)]) == 0
            capsys.readouterr()
    assert lengths == sorted(lengths)
    assert lengths[-1] > lengths[0] + 0.3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: b"time,power\n1,2\n", "is not a timeline"),
        (lambda text: bytes(range(256)) * 9000, "is not a timeline"),
        (lambda text: text.replace(b'"version":1', b'"version":3'), "Upgrade gpuprobe"),
        (lambda text: text.replace(b'"sums"', b'"mums"'), "is damaged"),
    ],
)
def test_a_wrong_file_is_named_and_costs_no_other(tmp_path, change, words):
    (tmp_path / "wrong.timeline.json").write_bytes(change(SAMPLE.read_bytes()))
    assert words in cli("report", tmp_path, status=1).stderr
    record(tmp_path, "sound")
    done = cli("report", tmp_path, "--run", 1, status=1)
    assert words in done.stderr
    assert "sound" in cli("report", tmp_path, status=None).stdout


def test_windows_line_ends_change_nothing(tmp_path):
    (tmp_path / SAMPLE.name).write_bytes(SAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("report", tmp_path).stdout == cli("report", SAMPLE).stdout


def test_a_folder_with_no_timeline(tmp_path):
    assert "holds no timeline" in cli("report", tmp_path, status=1).stderr
    assert "There is no folder" in cli("report", tmp_path / "x", status=1).stderr


@pytest.mark.parametrize(
    ("script", "status", "ending"),
    [("exit 3", 3, "status 3"), ("kill -9 $$", 137, "status 137 (signal 9, SIGKILL)")],
)
def test_record_notes_how_a_command_ended(tmp_path, script, status, ending):
    cli("record", "--timeline", tmp_path, "--", "sh", "-c", script, status=status)
    [process] = report(tmp_path)["processes"]
    assert process["ending"].endswith(ending)
    assert [*process["spans"]] == ["sh"]


def test_record_is_one_run_with_its_commands_own_timeline(tmp_path):
    code = "import sys, gpuprobe; gpuprobe.Timeline(sys.argv[1]).start()"
    options = "--timeline", tmp_path, "-o", tmp_path / "run.csv"
    cli("record", *options, "--", sys.executable, "-c", code, tmp_path)
    assert len(report(tmp_path)["processes"]) == 2
    assert (tmp_path / "run.csv").read_text().count("\n") > 1


def test_a_trace_replaces_only_a_trace(tmp_path):
    (tmp_path / "train.py").write_text("mine")
    assert "--force" in cli("report", SAMPLE, "--trace", tmp_path / "train.py", status=1).stderr
    assert (tmp_path / "train.py").read_text() == "mine"
    for _ in range(2):
        cli("report", SAMPLE, "--trace", tmp_path / "trace.json")
