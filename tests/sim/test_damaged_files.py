"""A pasted or damaged file gives the clean file's machine, or a message that names a line."""

import json
import random
import re
import textwrap
from xml.etree import ElementTree

import pytest
from support import ROOT, cli

import gpuprobe
from gpuprobe import sim
from gpuprobe.sim._dump_text import read_text

FAILING = (ROOT / "tests/cases/failing-gpu.txt").read_text()  # Its figures are made up.
ABRIDGED = (ROOT / "tests/cases/dump.txt").read_text()
REAL = ROOT.parent / "shared/machines"


def two_gpus(text):
    second = text[text.index("GPU 0000") :].replace(":17:", ":CA:").replace("GPU-7", "GPU-8")
    return re.sub(r"(Attached GPUs +: )1", r"\g<1>2", text) + second


def as_xml(text):
    log = read_text(text)
    for element in log.iter():
        del element.attrib["line"]
    ElementTree.indent(log, "\t")
    return f'<?xml version="1.0" ?>\n{ElementTree.tostring(log, "unicode")}\n'


CLEAN = {"text": FAILING, "two": two_gpus(FAILING), "xml": as_xml(two_gpus(FAILING))}


@pytest.fixture
def load(tmp_path):
    def call(content):
        (tmp_path / "a").write_bytes(content if isinstance(content, bytes) else content.encode())
        return sim.Node.load(tmp_path / "a")

    return call


@pytest.mark.parametrize("kind", CLEAN)
def test_the_clean_files_are_of_a_failing_gpu(load, kind):
    with sim.Simulation(load(CLEAN[kind])):
        assert {report.status for report in gpuprobe.health()} == {"failing"}


PASTED = {
    "prompt": lambda text: f"me@node:~$ nvidia-smi -q\n{text}me@node:~$ ",
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "fence": lambda text: f"It hangs : see\n\n```text\n{text}```\nThanks : me\n  and you\n",
    "quoted": lambda text: text.replace("\n", "\n> "),
    "indented": lambda text: text.replace("\n", "\n\xa0\xa0\xa0\xa0"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "tab stops": lambda text: re.sub(r"(?m)^( {8})+", lambda m: "\t" * (len(m[0]) // 8), text),
    "no padding": lambda text: re.sub(r" +: ", " : ", text),
    "dashes": lambda text: text.replace("-", "\N{EN DASH}"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "no title": lambda text: text.replace("=NVSMI LOG=", ""),
    "twice": lambda text: text * 2,
}


@pytest.mark.parametrize("how", PASTED)
def test_what_loses_nothing_gives_the_same_machine(load, how):
    for text in (*CLEAN.values(), ABRIDGED):
        assert load(PASTED[how](text)) == load(text)


def damages(text, dice):
    """Each kind of damage once, at a place or a width of chance."""
    lines = text.splitlines(keepends=True)
    at, width = dice.randrange(len(lines)), dice.randrange(8, 100)
    top, gone, rest = lines[:at], lines[at : at + dice.randrange(2, 30)], lines[at + 1 :]
    after = lines[at + len(gone) :]
    indent = re.match(r"[ \t]*", lines[at])[0]
    word = dice.choice(["GPU", "Temp", "ECC", "Pending", "Product", ":", "Error", "Mem", "N/A"])
    prefix = dice.choice(["{:6}\t", "{}: ", "[rank0] ", "Mar 2 10:15:00 node job[{}]: ", "# "])

    def wrapped(**options):
        return [textwrap.fill(each, width, expand_tabs=False, **options) + "\n" for each in lines]

    return {
        f"hard wrap {width}": re.sub(f"(.{{{width}}})(?=.)", "\\1\n", text),
        f"word wrap {width}": wrapped(break_long_words=False),
        f"indented wrap {width}": wrapped(subsequent_indent=indent),
        f"cut at column {width // 2 + 20}": [
            each[: width // 2 + 20].rstrip() + "\n" for each in lines
        ],
        f"top cut {at}": lines[at:],
        f"end cut {at}": top,
        f"end cut inside {at}": [*top, lines[at][: dice.randrange(len(lines[at]))]],
        f"middle cut {at} {len(gone)}": top + after,
        f"line lost {at}": top + rest,
        f"line doubled {at}": top + lines[at : at + 1] + lines[at:],
        f"lines doubled {at} {len(gone)}": top + gone + lines[at:],
        f"lines joined {at}": [*top, lines[at].rstrip(), " ", *rest],
        f"elided {at} {len(gone)}": [*top, indent, dice.choice(["...", "[snip]"]), "\n", *after],
        f"grep {word}": [each for each in lines if re.search(f"GPU |{word}", each)],
        f"grep -v {word}": [each for each in lines if word not in each],
        f"prefix {prefix}": [prefix.format(n) + each for n, each in enumerate(lines, 1)],
        "collapsed": re.sub(r"[ \t]+", " ", text),
        "no indents": re.sub(r"(?m)^[ \t]+", "", text),
        "one line": " ".join(text.split()),
        "smart quotes": re.sub(r'"(.*?)"', "\u201c\\1\u201d", text),
        "marked": text.replace("Yes", dice.choice(["**Yes**", "Yes (!)"])),
    }


def without_processes(node):
    """Nothing in a dump counts them, so the loss of all of one's lines leaves no trace."""
    return re.sub(r"processes=\[.*?\], is_measured", "", repr(node))


def sweep(load, text, seeds):
    clean, wrong, refused = without_processes(load(text)), [], 0
    for seed in seeds:
        for how, damaged in damages(text, random.Random(seed)).items():
            try:
                if without_processes(load("".join(damaged))) != clean:
                    wrong.append(how)
            except ValueError as error:
                refused += 1
                if not re.search(r"line \d+|is empty", str(error)):
                    wrong.append(f"{how}: {error}")
    return wrong, refused


@pytest.mark.parametrize("kind", CLEAN)
def test_no_damage_gives_another_machine(load, kind):
    wrong, refused = sweep(load, CLEAN[kind], range(8))
    assert (wrong, refused > 80) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [*sorted(REAL.glob("smi/*/q.txt")), *sorted(REAL.glob("*t4.xml"))],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_no_damage_to_a_real_dump_gives_another_machine(load, path):
    assert sweep(load, path.read_text(), range(3))[0] == []


def without(text, words):
    return re.sub(f".*{words}.*\n", "", text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (re.sub("(.{80})(?=.)", "\\1\n", FAILING), "line 15 breaks into a GPU.* wrapped"),
        (re.sub(r"(GPUs +: )1", r"\g<1>8", FAILING), "line 8 declares 8 GPUs, and it holds 1"),
        (CLEAN["xml"].replace(">2</att", ">8</att"), "line 6 declares 8 GPUs, and it holds 2"),
        (without(FAILING, "Failure Occ"), "line 95 .*lacks <remapped_row_failure>"),
        (without(CLEAN["xml"], "row_failure"), "lacks <remapped_row_failure>"),
        (re.sub(r"\n +", "\n", FAILING), "line 9 .*lost the indents"),
        (FAILING.replace("\n", "\nnode7: "), "line 9 has something before its GPU"),
        (FAILING[FAILING.index("GPU 0000") :], "line 1 .*top is cut off"),
        (ABRIDGED[: ABRIDGED.index("38827") + 3], "line 42 .*cut short"),
        (ABRIDGED[: ABRIDGED.index("GPU 0000")], "no <gpu> element or GPU"),
        (ABRIDGED[:-8], "line 87 has a warning that is cut"),
        (ABRIDGED + "GPU 00000000:3B:00.0\n    Fan Speed : 1 %\n" * 200, "over 128 GPUs"),
        (ABRIDGED + "\n" * 2_000_000, "over 1,000,000"),
    ],
    ids=lambda value: re.sub(r"\W", "_", value[:24]),
)
def test_the_message_has_the_line_and_the_cause(load, text, words):
    with pytest.raises(ValueError, match=words):
        load(text)


def test_a_wrapped_warning_is_kept(load):
    node = load(ABRIDGED.replace("is corrupted at", "is corr\nupted at"))
    assert [gpu.readings["inforom_corrupt"] for gpu in node.gpus] == [False, True]


@pytest.mark.parametrize("name", ["GPU 0000:05:00.0", "GPU0: 0000:05:00.0", "gpu 0000:05:00.0"])
def test_a_gpu_that_nvidia_smi_could_not_reach_is_lost(load, name):
    text = re.sub(r"(GPUs +: )1", r"\g<1>2", FAILING)
    node = load(f"Unable to determine the device handle for {name}: GPU is lost.\n{text}")
    assert [(gpu.pci_bus_id, gpu.fault) for gpu in node.gpus] == [
        ("00000000:05:00.0", 15),
        ("00000000:17:00.0", 0),
    ]


def test_a_mig_device_that_is_cut_out_is_missed_by_its_process(load):
    def device(index):
        lines = [f"Index : {index}", f"GPU Instance ID : {index + 1}", "Compute Instance ID : 0"]
        lines += ["Device Attributes", "    Shared", "        Multiprocessor count : 14"]
        lines += ["FB Memory Usage"]
        lines += [f"    {part} : 9 MiB" for part in ("Total", "Reserved", "Used", "Free")]
        return "    MIG Device\n" + "".join(f"        {line}\n" for line in lines)

    def dump(devices):
        text = re.sub(r"(GPU instance ID +: )N/A", r"\g<1>2", FAILING)
        return text.replace("    Serial Number", devices + "    Serial Number")

    assert len(load(dump(device(0) + device(1))).gpus[0].slices) == 2
    for devices, words in (
        (device(0), "a process whose MIG device is cut out"),
        (device(1), "one before it is cut out"),
        (device(0) + device(1).split("14\n")[1], "whose start is cut out"),
    ):
        with pytest.raises(ValueError, match=rf"line \d+ .*{words}"):
            load(dump(devices))


def test_no_damage_to_a_capture_gives_another_machine(load):
    text = cli("capture", "-o", "-", "--node", ROOT / "tests/cases/failing-gpu.txt").stdout
    wrong, refused = sweep(load, text, range(6))
    assert (wrong, refused > 40) == ([], True)


def test_an_earlier_capture_that_has_lost_a_sign_of_failure(load):
    text = (ROOT / "tests/cases/h100-580.json").read_text()
    with pytest.raises(ValueError, match=r"GPU 0, at line \d+, has lost 'remap_failed'"):
        load(without(text, "remap_failed"))


def test_a_damaged_capture(load):
    text = cli("capture", "-o", "-", "--node", ROOT / "tests/cases/dump.xml").stdout
    clean = load(text)
    assert load(f"$ cat machine.json\n```json\n{text}```\n") == clean
    with pytest.raises(ValueError, match=r"GPU 0, at line \d+, has lost 'remap_pending'"):
        load(without(text, '"remap_pending": 1'))
    with pytest.raises(ValueError, match=r"line 10 declares \d+ values, and it holds"):
        load(without(text, "nvmlDeviceGetIndex"))
    capture = json.loads(text)
    del capture["gpus"][0]
    with pytest.raises(ValueError, match=r"line 9 declares 2 GPUs, and it holds 1"):
        load(json.dumps(capture, indent=1))
    for damaged in (text[:5000], text[5000:], re.sub("(.{20})", "\\1\n", text)):
        with pytest.raises(ValueError, match=r"line \d+"):
            load(damaged)
