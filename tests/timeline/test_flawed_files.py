"""One flaw in a timeline, or in torch's trace, costs no more than it must."""

import json
import random
import re

import pytest
from support import ROOT

from gpuprobe import Timeline, span
from gpuprobe.cli import main

pytestmark = pytest.mark.usefixtures("nothing_runs")
SAMPLE = ROOT / "tests/cases/v1.timeline.json"


def shown(capsys, path, *options):
    status = main(["report", str(path), *map(str, options)])
    return status, *capsys.readouterr()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n"])
def test_as_an_editor_saves_it(tmp_path, capsys, encoding, newline):
    path = tmp_path / SAMPLE.name
    path.write_bytes(SAMPLE.read_text().replace("\n", newline).encode(encoding))
    assert shown(capsys, path, "--last", 9) == shown(capsys, SAMPLE, "--last", 9)


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize("layout", [{}, {"indent": 2, "sort_keys": True}])
def test_as_a_formatter_saves_it(gpu_sim, tmp_path, capsys, layout):
    with Timeline(tmp_path) as timeline, span("a"):
        gpu_sim.gpus[0].raise_xid(79)
    clean = shown(capsys, tmp_path, "--last", 9)
    timeline.path.write_text(json.dumps(json.loads(timeline.path.read_text()), **layout))
    assert shown(capsys, tmp_path, "--last", 9) == clean


def test_any_key_or_value_edited(tmp_path, capsys):
    text, rng = SAMPLE.read_text(), random.Random(0)
    first, last = ({m[1]: m for m in ms} for ms in _both_ways(r'"(\w+)":([^,{}\[\]]*)', text))
    (tmp_path / "sound.timeline.json").write_text(text.replace('"epoch"', '"sound"'))
    for field in (*first.values(), *last.values()):
        value = rng.choice(['"x"', "null", "[]", "-1", "1e999", "{}"])
        for edit in (f'"x{field[0][1:]}', f'"{field[1]}":{value}'):
            edited = text[: field.start()] + edit + text[field.end() :]
            (tmp_path / "edited.timeline.json").write_text(edited)
            trace = "--last", 9, "--trace", tmp_path / "trace.json"
            status, out, err = shown(capsys, tmp_path, *trace)
            assert "sound" in out or "Run 2 of 2" in out, edit
            assert status == ("edited.timeline.json" in err), edit


def _both_ways(pattern, text):
    matches = [*re.finditer(pattern, text)]
    return matches[::-1], matches


def torch_trace(name=b"aten::mm", args=b'"Input Dims": []', rest=b""):
    event = (
        b'{\n "ph": "X", "cat": "cpu_op", "name": "%s", "pid": 1, "tid": 1,\n "ts": 5, "dur": 1,'
    )
    return b'{\n"traceEvents": [\n%s\n "args": {\n %s\n }\n}%s\n]}' % (event % name, args, rest)


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize(
    ("trace", "name"),
    [
        (torch_trace(b"a\xffb"), "a\ufffdb"),
        (torch_trace(b'say "hi", "you"'), 'say "hi", "you"'),
        (torch_trace(rb"C:\users\x.py(3): f"), r"C:\users\x.py(3): f"),
        (torch_trace(b"a\x01\tb\nc"), "a\x01\tb\nc"),
        (torch_trace(args=b'"Process Group Description": , "Rank": 1'), "aten::mm"),
        (torch_trace(args=b'"occupancy": inf, "bandwidth": -nan'), "aten::mm"),
        (torch_trace(args=b'"Call stack": "f("x")", "a": 1'), "aten::mm"),
        (torch_trace(rest=b","), "aten::mm"),
        (b"\xef\xbb\xbf" + torch_trace(), "aten::mm"),
    ],
)
def test_torchs_flaws(tmp_path, trace, name):
    (tmp_path / "torch.json").write_bytes(trace)
    with Timeline() as timeline, span("ours"):
        pass
    timeline.save_trace(tmp_path / "both.json", merge=tmp_path / "torch.json")
    events = json.loads((tmp_path / "both.json").read_text(), parse_constant=pytest.fail)
    assert [each["name"] for each in events["traceEvents"] if each["ph"] == "X"] == [name, "ours"]
