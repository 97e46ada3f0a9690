"""What mypy and pyright make of the manual's programs, with gpuprobe installed as a user has it."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import get_args

import pytest
from manual import PAGES, RECIPES
from support import run

import gpuprobe
from gpuprobe._health.codes import Code
from gpuprobe._health.rules import RULES
from gpuprobe._metric_names import CatalogName

TYPED = Path(__file__).with_name("typed_program.py").read_text()
WRONG = {
    f"typed_program.py:{number}"
    for number, line in enumerate(TYPED.splitlines(), 1)
    if line.endswith("# wrong")
}
OFFLINE = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # Or it asks PyPI for its newest release.
MYPY_CONFIG = """
[mypy]
strict = True

# NVIDIA's package has no types.
[mypy-pynvml]
ignore_missing_imports = True
"""
# Only pyright's strict mode has these two, and it objects to much of torch.
PYRIGHT_CONFIG = {
    "typeCheckingMode": "standard",
    "reportUnnecessaryComparison": "error",
    "reportUnnecessaryContains": "error",
}


def programs():
    """A page's examples are one program, and a recipe is one. Their lines keep their numbers."""
    yield "typed_program", TYPED
    for page in PAGES:
        text, code = page.read_text(), ""
        blocks = [*re.finditer(r"^ *``` *py.*\n((?s:.*?))^ *```", text, re.M)]
        for number, block in enumerate(blocks, 1):
            gap = text.count("\n", 0, block.start(1)) - code.count("\n")
            code += "\n" * gap + textwrap.dedent(block[1])
            if page == RECIPES or number == len(blocks):
                yield f"{page.stem}_md_{number}".replace("-", "_"), code
                code = ""


@pytest.fixture
def folder(tmp_path):
    """Away from the checkout, and from its settings."""
    for name, code in programs():
        (tmp_path / f"{name}.py").write_text(code)
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(PYRIGHT_CONFIG))
    return tmp_path


def test_no_program_silences_a_checker():
    silencing = r"#\s*(type|mypy|pyright):|\bcast\(|\bAny\b|no_type_check"
    assert [name for name, code in programs() if re.search(silencing, code)] == []


@pytest.mark.slow
def test_mypy(folder):
    output = run(sys.executable, "-m", "mypy", ".", cwd=folder, status=1).stdout
    assert f"checked {len([*programs()])} source files" in output
    assert {*re.findall(r"^(\S+:\d+): error", output, re.M)} == WRONG, output


@pytest.mark.slow
def test_pyright(folder):
    command = sys.executable, "-m", "pyright", "--pythonpath", sys.executable, "--outputjson"
    report = json.loads(run(*command, cwd=folder, env=OFFLINE, status=1).stdout)
    found = {
        f"{Path(each['file']).name}:{each['range']['start']['line'] + 1}": each["message"]
        for each in report["generalDiagnostics"]
    }
    assert report["summary"]["filesAnalyzed"] == len([*programs()])
    assert found.keys() == WRONG, "\n".join(f"{k}: {v}" for k, v in found.items() if k not in WRONG)


def test_the_types_have_every_metric_and_every_code():
    assert get_args(CatalogName) == tuple(gpuprobe.CATALOG)
    health = Path(gpuprobe.__file__).with_name("_health")
    source = "".join(path.read_text() for path in health.glob("*.py"))
    made = re.findall(r'(?:_finding\(|code=)"(\w+)"', source)
    assert {*get_args(Code)} == {*made, *(rule.code for rule in RULES)}


class Editor:
    """As much of the Language Server Protocol as it takes to ask for completions."""

    def __init__(self, server):
        self._server = server
        self.send("initialize", {"processId": None, "capabilities": {}}, id=0)
        self.send("initialized", {})

    def send(self, method, params, **id):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}).encode()
        self._server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._server.stdin.flush()
        while id:
            size = int(self._server.stdout.readline().split()[1])
            message = json.loads(self._server.stdout.read(size + 2))
            if "method" not in message:
                return message["result"]
        return None

    def complete(self, path, line):
        """What it offers at the `|`."""
        text = f"import gpuprobe\n{line.replace('|', '')}\n"
        file = {"uri": path.as_uri(), "languageId": "python", "version": 1, "text": text}
        self.send("textDocument/didOpen", {"textDocument": file})
        place = {"textDocument": file, "position": {"line": 1, "character": line.index("|")}}
        answer = self.send("textDocument/completion", place, id=1)
        return {each["label"].strip("\"'") for each in answer["items"]}


@pytest.mark.slow
def test_an_editor_completes_the_names_of_metrics(tmp_path):
    lines = [
        'gpuprobe.device(0).read("|")',
        'gpuprobe.aio.read("|")',
        'gpuprobe.snapshot("|")',
        'gpuprobe.snapshot(["power", "|"])',
        'gpuprobe.snapshot()["|"]',
        'gpuprobe.snapshot().value("|")',
        'gpuprobe.Sampler(["|"])',
        'gpuprobe.Sampler().latest("|")',
        'gpuprobe.Sampler().history()["|"]',
        'gpuprobe.measure(metrics=["|"])',
        'gpuprobe.measure().peak("|")',
        'gpuprobe.Timeline(metrics=["|"])',
        'gpuprobe.CATALOG["|"]',
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        [sys.executable, "-m", "pyright.langserver", "--stdio"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **OFFLINE, "PATH": path},
        cwd=tmp_path,
    ) as server:  # It ends when its input does.
        editor = Editor(server)
        offered = {x: editor.complete(tmp_path / f"{i}.py", x) for i, x in enumerate(lines)}
    assert [line for line in lines if not offered[line] >= {*gpuprobe.CATALOG}] == []
