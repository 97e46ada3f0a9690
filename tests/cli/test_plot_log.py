"""`gpuprobe plot` of a log from nvidia-smi."""

import math
import re

import pytest
from support import ROOT

from gpuprobe._recording import reading, table
from gpuprobe._recording.table import Unreadable
from gpuprobe.cli import main
from gpuprobe.cli._streams import say

MACHINES = sorted((ROOT.parent / "shared/machines/smi").glob("*/gpu.csv"))
HEADER = "timestamp, index, utilization.gpu [%], power.draw [W], memory.used [MiB]\n"
ROWS = [
    f"2026/07/14 08:12:{57 + at % 3}.{250 + gpu * 4}, {gpu}, {at * 40} %, 7{gpu}.50 W, 2048 MiB\n"
    for at in range(3)
    for gpu in range(2)
]
LOG = HEADER + "".join(ROWS)
BARE = re.sub(r" (%|W|MiB)\b|(?<=\d) %", "", LOG)
GPUS = [
    {
        "time_s": pytest.approx([at + gpu * 0.004 for at in range(3)]),
        "gpu_util_percent": [0, 40, 80],
        "power_watts": [70.5 + gpu] * 3,
        "memory_used_bytes": [2**31] * 3,
    }
    for gpu in range(2)
]


@pytest.fixture
def read(tmp_path):
    def call(text, **options):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return reading.read_recording(tmp_path / "log.csv", warn=say, **options)

    return call


def without(place, text):
    rows = (line.split(", ") for line in text.splitlines())
    return "".join(", ".join(cells[:place] + cells[place + 1 :]) + "\n" for cells in rows)


FORMS = {
    "as written": LOG,
    "nounits": BARE,
    "typed header": "timestamp,index,utilization.gpu,power.draw,memory.used\n" + "".join(ROWS),
    "a header each round": "".join(HEADER * (n % 2 == 0) + row for n, row in enumerate(ROWS)),
    "appended without units": HEADER + "".join(ROWS[:2]) + re.sub(r".*:57\..*\n", "", BARE),
    "powershell": LOG.replace("\n", "\r\n").encode("utf-16"),
    "pasted": f"$ nvidia-smi --query-gpu=timestamp,index,power.draw,memory.used -l 1\n{LOG}\n",
    "european": re.sub(r"(\d)\.(\d)", r"\1,\2", BARE.replace(", ", ";")).replace("2048", "2.048"),
    "retyped header": LOG.replace("memory.used [MiB]", "Memory.Used [Mi B]"),
    "percent cells": LOG.replace(" %,", "%,").replace(", ", ","),
    "iso dates": LOG.replace("2026/07/14 ", "2026-07-14T"),
    "local dates": LOG.replace("2026/07/14", "01.07.2026"),
    "sorted": HEADER + "".join(ROWS[::-1]),
    "no last line break": LOG[:-1],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(read, form, capsys):
    assert read(FORMS[form]) == {"GPU 0": GPUS[0], "GPU 1": GPUS[1]}
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("log", [LOG, BARE], ids=["units", "nounits"])
@pytest.mark.parametrize("appended", ["", HEADER], ids=["last", "appended to"])
def test_a_row_cut_anywhere_is_left_out(read, log, appended, capsys):
    last = log.splitlines()[-1]
    for length in (4, 22, 26, 30, *range(len(last) - 6, len(last))):
        assert [*read(log + last[:length] + appended).values()] == GPUS
        assert "line 8 of" in capsys.readouterr().err


def test_an_error_between_the_rows_is_named(read, capsys):
    error = "Unable to determine the device handle for GPU0000:1B:00.0: Unknown Error\n"
    assert [*read(LOG.replace(ROWS[2], error * 2 + ROWS[2])).values()] == GPUS
    assert re.search("line 4 .*Unable to.*1 more", capsys.readouterr().err)


@pytest.mark.parametrize(("hour", "step"), [("07", "60.03 min"), ("08", "2.00 s")])
def test_the_end_of_summer_time_and_a_second_host_are_named(read, hour, step, capsys):
    read(LOG + "".join(ROWS).replace(" 08:", f" {hour}:"))
    assert re.search(f"line 8 of .* goes back by {step}", capsys.readouterr().err)


@pytest.mark.parametrize("cell", ["[N/A]", "N/A", "[Not Supported]", "[GPU requires reset]", ""])
def test_a_cell_with_no_value(read, cell):
    gpu = read(LOG.replace("40 %", cell))["GPU 0"]
    assert [*map(math.isnan, gpu["gpu_util_percent"])] == [False, True, False]


def test_other_columns(read):
    log = (
        "gpu_name, gpu_bus_id, clocks.sm, pstate, clocks_throttle_reasons.sw_power_cap, "
        "clocks_throttle_reasons.active, utilization.ofa [%], temperature.gpu.tlimit, "
        "driver_version, gsp.mode.current, memory.free [GiB]\n"
        "NVIDIA L4, 00000000:18:00.0, 900 MHz, P8, Active, 0x0000000000000024, 7 %, -2, "
        "591.86, Enabled, 1.5\n"
    )
    assert read(log) == {
        "00000000:18:00.0 L4": {
            "time_s": [0],
            "sm_clock_mhz": [900],
            "pstate": [8],
            "clocks_event_reasons.sw_power_cap": [1],
            "clocks_event_reasons.active": [36],
            "utilization.ofa [%]": [7],
            "temperature.gpu.tlimit": [-2],
            "memory.free [GiB]": [1.5],
        }
    }


@pytest.mark.parametrize("block", [200, 10**6])
def test_without_an_index_the_rounds_tell_the_gpus_apart(read, block, monkeypatch, capsys):
    monkeypatch.setattr(table, "_BLOCK", block)
    assert read(without(1, LOG)) == {"row 1": GPUS[0], "row 2": GPUS[1]}
    assert read(without(1, HEADER + "".join(ROWS[::2]))) == {"GPU": GPUS[0]}
    lacking = read(without(1, LOG.replace(ROWS[4], "")))
    assert [gpu["power_watts"] for gpu in lacking.values()] == [[70.5] * 2, [71.5] * 2]
    assert "1 rows of" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fields", "first", "second", "labels"),
    [
        ("serial", "[N/A]", "[N/A]", ["row 1", "row 2"]),
        ("serial", "0324", "0324", ["row 1 0324", "row 2 0324"]),
        ("pci.bus, gpu_bus_id", "0x00, 1:0:0", "0x00, 2:0:0", ["1:0:0", "2:0:0"]),
        ("pci.domain, pci.bus", "0x0001, 0x00", "0x0002, 0x00", ["row 1", "row 2"]),
        ("index, uuid", "0, GPU-a", "0, GPU-b", ["GPU 0", "GPU-b"]),
        ("index, hostname", "0, a", "0, b", ["GPU 0", "GPU 0 of b"]),
    ],
)
def test_gpus_that_share_an_id_are_not_one_line(read, fields, first, second, labels):
    log = re.sub(r", ([01]),", lambda found: f", {[first, second][int(found[1])]},", LOG)
    assert read(log.replace("index", fields)) == dict(zip(labels, GPUS, strict=True))


def test_a_row_of_a_lost_gpu_is_no_further_gpu(read):
    assert [*read(f"{LOG}2026/07/14 08:13:00.250{', [GPU is lost]' * 4}\n").values()] == GPUS


def test_without_a_timestamp_the_samples_are_counted(read, capsys):
    series = read(without(0, LOG))
    assert [*series.values()] == [gpu | {"time_s": [0, 1, 2]} for gpu in GPUS]
    assert series.time_unit.startswith("Samples")
    assert read(without(0, without(0, LOG))).keys() == {"every row"}
    assert "neither index nor timestamp" in capsys.readouterr().err


def test_devices_are_chosen_by_index_or_uuid(read):
    assert read(LOG, devices=[1]) == {"GPU 1": GPUS[1]}
    by_uuid = re.sub(r", (\d),", r", GPU-\1abc,", LOG.replace("index", "uuid"))
    assert read(by_uuid, devices=["GPU-1"]) == {"GPU-1abc": GPUS[1]}


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("".join(ROWS), "noheader needs its fields"),
        (HEADER, "no samples"),
        (LOG + without(2, LOG), "line 8 starts a log with other columns"),
        (LOG.replace("2026/07/14 08:", ""), "line 2 has '12:57.250' under timestamp"),
        (re.sub(r":5\d\.\d+", "", LOG), "line 2 has '2026/07/14 08:12' under timestamp"),
        (
            LOG.replace("2026/07/14", "01/02/2026", 2).replace("2026/07/14", "02/02/2026"),
            "line 2 has the date 01/02/2026, where the day or the month",
        ),
        (LOG.replace("40 %", "0.4"), "line 4 has '0.4' under utilization.gpu"),
        (LOG.replace("2048 MiB", "2 GiB"), "line 2 has '2 gib' under memory.used"),
        (LOG.replace("70.50", "70,50"), "line 2 has more cells"),
        ("timestamp, pid, used_gpu_memory [MiB]\n", "log of processes"),
        ("timestamp, name\n", "none of its columns is a reading"),
        (without(1, HEADER + ROWS[0] * 40), "too close to tell the GPUs apart"),
    ],
    ids=lambda each: each[:20],
)
def test_what_cannot_be_read_is_named(read, log, message):
    with pytest.raises(Unreadable, match=f"(?i){message}"):
        read(log)


@pytest.mark.parametrize("path", MACHINES, ids=lambda path: path.parent.name)
def test_a_real_machines_log_of_every_field(path):
    real = dict(zip(*(line.split(", ") for line in path.read_text().splitlines()), strict=True))
    [gpu] = reading.read_recording(path).values()
    assert f"{gpu['memory_used_bytes'][0] / 2**20:.0f} MiB" == real["memory.used [MiB]"]
    assert f"{gpu['power_watts'][0]:.2f} W" == real["power.draw [W]"]


def test_what_smi_writes_is_drawn(gpu_sim, tmp_path, capsys):
    log, fields = str(tmp_path / "log.csv"), "timestamp,index,utilization.gpu,memory.used"
    assert main(["smi", f"--query-gpu={fields}", "-f", log]) == 0
    assert main(["plot", log, "-d", "2,5", "-o", str(tmp_path / "a.svg")]) == 0
    assert "Drew 2 rows" in capsys.readouterr().out
    texts = {*re.findall("<!-- (.*) -->", (tmp_path / "a.svg").read_text())}
    assert texts >= {"GPU 2", "GPU 5", "Memory used (GiB)", "Utilisation (%)"}
