"""`gpuprobe plot`, and the files that it reads."""

import codecs
import math
import os
import re
import stat
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support import ROOT, cli, run

from gpuprobe._plotting import thinning
from gpuprobe._plotting.figure import line_of
from gpuprobe._recording import reading, table
from gpuprobe._recording.table import Unreadable
from gpuprobe.cli import main
from gpuprobe.cli._streams import say

pytestmark = pytest.mark.slow

SAMPLE = ROOT / "tests/cases/recording-v1.csv"  # Every later release must read it, unchanged.

read_recording = partial(reading.read_recording, warn=say)


def test_a_cut_row_is_left_out_though_it_has_gained_a_line_break(tmp_path, capsys):
    header = "time_s,cuda_ordinal,temperature_celsius,unix_time_s"
    (tmp_path / "a.csv").write_text(f"{header}\n0,0,37,1798214565\n0.1,0,3\n")
    assert read_recording(tmp_path / "a.csv")["cuda:0"]["temperature_celsius"] == [37]
    assert "line 3" in capsys.readouterr().err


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


@pytest.mark.parametrize("names", ["1", "cuda:1", "GPU-471d", "1,gpu-471D"])
def test_plot_draws_the_devices_asked_for(tmp_path, capsys, names):
    assert main(["plot", str(SAMPLE), "-d", names, "-o", str(tmp_path / "a.svg")]) == 0
    assert "Drew 20 rows" in capsys.readouterr().out
    assert set(re.findall(r"cuda:\d", (tmp_path / "a.svg").read_text())) == {"cuda:1"}


@pytest.mark.parametrize(
    ("names", "message"),
    [("0,2", "no device 'cuda:2'"), ("GPU-", "2 devices whose UUID"), ("0,", "no device ''")],
)
def test_plot_lists_the_devices_where_it_cannot_tell_which(tmp_path, capsys, names, message):
    assert main(["plot", str(SAMPLE), "-d", names, "-o", str(tmp_path / "a.svg")]) == 1
    assert re.search(f"(?s){message}.*cuda:0 GPU-cf1a.*cuda:1 GPU-471d", capsys.readouterr().err)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("times", "after_gaps"),
    [
        ([0], []),
        ([0, 0.1, 600], [600]),
        ([0, 0.1, 0.2, 0.6, 0.7, 30, 30.1, 60, 60.1], [30, 60]),
        ([0, 10, 10.003], []),
        ([0, 60, 120, 180, 3600, 3660], [3600]),
        ([*range(50_000)], []),
        ([*range(20_000), *range(21_000, 50_000)], [21_000]),
        ([*range(8000), *range(10**8, 10**8 + 8000)], [10**8]),
    ],
    ids=["one", "last", "late", "short", "slow", "long", "thinned", "thinned to two slots"],
)
def test_a_line_breaks_where_samples_are_missing(times, after_gaps):
    trace = thinning.Trace()
    trace.add(np.array([times, times], float).T)
    at, values = line_of(*trace.in_order().T.tolist())
    assert [at[place] for place in np.flatnonzero(np.isnan(values))] == after_gaps


def test_nothing_is_drawn_across_a_suspension(tmp_path):
    from matplotlib.image import imread

    rows = "".join(f"{at / 10},0,300\n" for at in (*range(50), *range(950, 1000)))
    (tmp_path / "a.csv").write_text(f"time_s,cuda_ordinal,power_watts\n{rows}")
    assert main(["plot", str(tmp_path / "a.csv")]) == 0
    top = imread(tmp_path / "a.png")[:150]
    is_blue = (top[..., 2] - top[..., 0] > 0.4).any(axis=0)
    assert [part.any() for part in np.array_split(is_blue, 3)] == [True, False, True]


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


HEADER = "time_s,cuda_ordinal,power_watts\n"


def in_shell(script, folder, status):
    function = 'gpuprobe() { "$0" -m gpuprobe "$@"; }'
    return run("sh", "-c", f"{function}; {script}", sys.executable, cwd=folder, status=status)


@pytest.fixture
def small_limits(monkeypatch):
    """Makes a file of a few thousand rows a long one."""
    monkeypatch.setattr(table, "_BLOCK", 1500)
    monkeypatch.setattr(table, "_LONGEST_TITLE", 1000)
    monkeypatch.setattr(thinning, "_MOST_SLOTS", 64)
    monkeypatch.setattr(thinning, "_MOST_SAMPLES", 320)


@pytest.mark.parametrize("order", ["recorded", "reversed", "shuffled"])
def test_a_long_file_keeps_every_peak_trough_and_gap(small_limits, tmp_path, order):
    events = {333: 700, 334: 5, 1501: "", 1502: 650, 1503: "", 2777: 1, 3999: 600}
    rows = [f"{at / 10},0,{events.get(at, 300)}\n{at / 10},1,90\n" for at in range(4000)]
    if order == "shuffled":
        np.random.default_rng(0).shuffle(rows)
    (tmp_path / "a.csv").write_text(HEADER + "".join(rows[:: -1 if order == "reversed" else 1]))
    series = read_recording(tmp_path / "a.csv")
    times, power = series["cuda:0"].values()
    assert (series.rows, times[0], times[-1], times) == (8000, 0, 399.9, sorted(times))
    assert len(times) <= 320
    slot = 8  # Seconds.
    assert {(at // slot, str(v)) for at, v in zip(times, power, strict=True) if v != 300} == {
        (at / 10 // slot, str(float(v or math.nan))) for at, v in events.items()
    }
    assert set(series["cuda:1"]["power_watts"]) == {90}


def test_memory_does_not_grow_with_the_file(small_limits, monkeypatch, tmp_path):
    monkeypatch.setattr(table, "_BLOCK", 30_000)

    def peak(count):
        (tmp_path / "a.csv").write_text(HEADER + "".join(f"{n}.5,0,{n}\n" for n in range(count)))
        tracemalloc.start()
        try:
            read_recording(tmp_path / "a.csv")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # It imports pandas.
    assert peak(10_000) + 500_000 > peak(100_000)  # Its numbers alone are 1.6 MB.


def test_a_decimal_comma_that_shows_late_is_followed(small_limits, tmp_path):
    rows = "".join(f"{at};0;1.200,5\n" for at in range(250))
    (tmp_path / "a.csv").write_text(f"{HEADER.replace(',', ';')}{rows}250,5;0;7\n")
    assert read_recording(tmp_path / "a.csv")["cuda:0"]["power_watts"] == [1200.5] * 250 + [7]


def test_a_wrong_cell_far_down_is_named_by_its_line(small_limits, tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "0.5,0,1\n" * 500 + f"1,0,{'9' * 400}\nx,0,1\n")
    with pytest.raises(Unreadable, match=r"line 502 has '999.* under power_watts"):
        read_recording(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("source", "output", "status", "message"),
    [
        ("cat /dev/zero", "a.png", 1, "line 1 is longer than"),
        ("yes a,b", "a.png", 1, "no line has the column time_s"),
        (f"printf '{HEADER}'; yes 0.5,0,1", "a.jpg", 2, "must end in .png"),
        (f"printf '{HEADER}'; yes 0.5,0,1", "absent/a.png", 1, "No such file"),
    ],
    ids=["line", "header", "suffix", "folder"],
)
def test_a_mistake_is_refused_though_the_input_is_endless(
    tmp_path, source, output, status, message
):
    script = f"({source}) | gpuprobe plot /dev/stdin -o {output}"
    assert message in in_shell(script, tmp_path, status).stderr


def test_a_peak_between_two_gaps_is_drawn(tmp_path):
    from matplotlib.image import imread

    rows = "".join(f"{at}.5,0,{700 if at == 20 else ''}\n" for at in range(40))
    (tmp_path / "a.csv").write_text(HEADER + rows)
    assert main(["plot", str(tmp_path / "a.csv")]) == 0
    top_half = imread(tmp_path / "a.png")[:150]
    assert (top_half[..., 2] - top_half[..., 0] > 0.4).any()  # Only the data is blue.


def test_a_recording_cut_anywhere_in_its_last_row_loses_just_that_row(tmp_path, capsys):
    *rows, last = SAMPLE.read_text().splitlines(keepends=True)
    path = tmp_path / "a.csv"
    path.write_text("".join(rows))
    expected = read_recording(path)
    assert capsys.readouterr().err == ""
    for length in range(1, len(last)):
        path.write_text("".join(rows) + last[:length])
        assert read_recording(path) == expected
        assert f"line 41 of {path} looks cut short, and is left out" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("cut", "rows", "message"),
    [(0, 40, "its last cell, '37', is whole"), (1, 39, "left out"), (3, 39, "left out")],
)
def test_a_spreadsheets_unended_row_is_announced(tmp_path, capsys, encoding, cut, rows, message):
    text = "\r\n".join(SAMPLE.read_text().splitlines())
    (tmp_path / "a.csv").write_bytes(text[: len(text) - cut].encode(encoding))
    assert read_recording(tmp_path / "a.csv").rows == rows
    assert message in capsys.readouterr().err


def test_a_replaced_image_keeps_its_link_and_mode(tmp_path):
    image, link = tmp_path / f"{'a' * 250}.png", tmp_path / "link.png"
    image.touch(0o600)
    link.symlink_to(image)
    assert main(["plot", str(SAMPLE), "-f", "-o", str(link)]) == 0
    assert (link.is_symlink(), stat.S_IMODE(image.stat().st_mode)) == (True, 0o600)
    assert image.read_bytes().startswith(b"\x89PNG")


def test_a_cut_in_the_unix_time_costs_no_reading_and_any_earlier_one_its_row(tmp_path):
    path, start = tmp_path / "a.csv", f"{HEADER[:-1]},unix_time_s\n0.0000,0,300,1798213566.4254\n"
    last = "0.1000,0,450,1798213566.5254"
    for length in range(1, len(last) + 1):
        path.write_text(start + last[:length])
        is_whole = "450," in last[:length]
        assert read_recording(path)["cuda:0"]["power_watts"] == [300, 450][: 1 + is_whole]


@pytest.mark.gpu_sim("single")
def test_a_plot_of_names_that_the_font_lacks_is_quiet(gpu_sim, tmp_path):
    cli("record", "-o", tmp_path / "訓練.csv", "--", "true")
    assert "Glyph" not in cli("plot", tmp_path / "訓練.csv").stderr
