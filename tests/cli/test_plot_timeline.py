"""`gpuprobe plot` of a timeline."""

import json
import math
import time

import pytest

import gpuprobe
from gpuprobe._recording.timeline_lines import read_timeline
from gpuprobe.cli import main
from gpuprobe.cli._streams import say


def write(folder, events, rank=None, uuid="GPU-a", started=1000.0, pid=7):
    """`events` are a time in seconds with a power, or with "fails" or "ends"."""
    gpu = {"uuid": uuid, "name": "NVIDIA L4", "label": "cuda:0", "tag": "gpu3", "whole": 0}
    gpu |= {"cuda_ordinal": 0, "nvml_index": 3}
    header = {"version": 1, "host": "a", "pid": pid, "rank": rank, "world_size": 2, "job": ""}
    series = [{"name": "power", "kind": "gauge", "unit": "W", "needs": 1}, {"name": "idle"}]
    header |= {"devices": [gpu], "series": series, "started": started}
    header |= {"program": "train.py", "own_device": 0, "metrics": []}
    forms = {
        "fails": ("i", {"name": "GPU fails", "args": {"device": 0, "status": 15}}),
        "ends": ("X", {"tid": 1, "dur": 0, "name": "step"}),
    }
    lines = [{"ph": "M", "pid": 7, "ts": 0.0, "name": "gpuprobe_timeline", "args": header}]
    for at, what in events:
        phase, rest = forms.get(what, ("C", {"name": "gpu3 power", "args": {"value": what}}))
        lines.append({"ph": phase, "pid": 7, "ts": at * 1e6, **rest})
    text = "".join(json.dumps(line, separators=(",", ":")) + ",\n" for line in lines)
    (folder / f"{started}-{rank}.timeline.json").write_text(f"[\n{text}")


def points(folder, devices=None):
    return {
        label: [(at, None if math.isnan(x) else x) for at, x in zip(*line, strict=True)]
        for label, gpu in read_timeline(folder, devices, say)[0].items()
        for line in gpu.values()
    }


def test_a_value_holds_until_the_next_but_not_across_a_suspension_or_a_failure(tmp_path):
    write(tmp_path, [(0, 70), (9, 300), (100, 200), (103, "fails"), (105, "ends")])
    assert points(tmp_path)["cuda:0 L4 [gpu3]"] == [
        *((0, 70), (9, 70), (9, 300), (9, None)),
        *((100, 200), (103, 200), (103, None), (105, None)),
    ]


def test_from_python_it_draws_the_lines_of_its_file(gpu_sim, tmp_path):
    with gpuprobe.Timeline(tmp_path, devices=[0, 1]) as timeline:
        time.sleep(0.3)
    figure, (lines, _) = timeline.plot(), read_timeline(tmp_path, None)
    assert [text.get_text() for text in figure.legends[0].texts] == [*lines]
    [power] = (axes for axes in figure.axes if axes.get_ylabel() == "Power (W)")
    for drawn, gpu in zip(power.lines, lines.values(), strict=True):
        assert [*drawn.get_ydata()] == gpu["power_watts"][1]


def test_a_timeline_with_no_gpu_has_nothing_to_draw(gpu_sim, visible):
    visible("")
    with pytest.warns(RuntimeWarning), gpuprobe.Timeline() as timeline:
        pass
    with pytest.raises(gpuprobe.GpuProbeError, match="no reading of a GPU"):
        timeline.plot()


def test_ranks_are_on_one_clock_and_their_gpus_apart(tmp_path):
    write(tmp_path, [(0, 70), (5, "ends")], rank=0)
    write(tmp_path, [(0, 90), (5, "ends")], rank=1, uuid="GPU-b", started=1002.0)
    assert points(tmp_path) == {
        "a rank 0 cuda:0 L4 [gpu3]": [(0, 70), (5, 70)],
        "a rank 1 cuda:0 L4 [gpu3]": [(2, 90), (7, 90)],
    }
    assert [*points(tmp_path, ["GPU-b"])] == ["a rank 1 cuda:0 L4 [gpu3]"]
    with pytest.raises(gpuprobe.DeviceNotFoundError, match="a rank 0 cuda:0 GPU-a"):
        points(tmp_path, [0])


def test_two_groups_that_each_have_a_rank_0_are_apart(tmp_path):
    write(tmp_path, [(0, 70), (5, "ends")], rank=0)
    write(tmp_path, [(0, 90), (5, "ends")], rank=0, uuid="GPU-b", started=1002.0, pid=8)
    assert points(tmp_path) == {
        "a rank 0 pid 7 cuda:0 L4 [gpu3]": [(0, 70), (5, 70)],
        "a rank 0 pid 8 cuda:0 L4 [gpu3]": [(2, 90), (7, 90)],
    }


def test_a_gpu_that_two_ranks_record_has_one_line(tmp_path):
    write(tmp_path, [(0, 70), (3, "ends")], rank=0)
    write(tmp_path, [(0, 90), (5, "ends")], rank=1, started=1002.0)
    assert points(tmp_path) == {"cuda:0 L4 [gpu3]": [(0, 70), (2, 70), (2, 90), (7, 90)]}


def test_the_newest_run_is_drawn_and_a_damaged_file_named(tmp_path, capsys):
    write(tmp_path, [(0, 70), (1, "ends")])
    write(tmp_path, [(0, 90), (1, "ends")], started=9000.0)
    (tmp_path / "other.timeline.json").write_text("{}\n{}\n")
    assert points(tmp_path) == {"cuda:0 L4 [gpu3]": [(0, 90), (1, 90)]}
    said = capsys.readouterr().err
    assert "2 runs" in said
    assert "other.timeline.json" in said


def test_with_nothing_to_draw_it_says_why(tmp_path, capsys):
    assert main(["plot", str(tmp_path)]) == 1
    assert "holds no timeline" in capsys.readouterr().err
    write(tmp_path, [(1, "ends")])
    assert main(["plot", str(tmp_path)]) == 1
    assert "no reading of a GPU" in capsys.readouterr().err


def test_a_real_timeline_is_drawn(gpu_sim, tmp_path):
    gpu_sim.gpus[0].memory_used = 2**30
    with gpuprobe.Timeline(tmp_path / "v1.2", devices=[gpu_sim.gpus[0].uuid]):
        pass
    [gpu] = read_timeline(tmp_path / "v1.2", None)[0].values()
    assert {*gpu["memory_used_bytes"][1]} == {2**30}
    assert main(["plot", str(tmp_path / "v1.2")]) == 0
    assert (tmp_path / "v1.2.png").read_bytes().startswith(b"\x89PNG")
