"""What the tests of timelines share."""

import json
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
from support import cli


def report(folder, *options):
    return json.loads(cli("report", folder, "--json", *options).stdout)


@pytest.fixture
def nothing_runs(monkeypatch):
    """So a report in this process need not wait to see whether a file still grows."""
    for name in ("_STILL_WRITING", "_FINISHING_A_LINE"):
        monkeypatch.setattr(f"gpuprobe._timeline.reporting.{name}", 0)


def events_of(timeline, folder, phase):
    timeline.save_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == phase]


def assert_nested(spans):
    """Perfetto drops a span that overlaps another of its track without lying inside it."""
    ends = {}
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        stack = ends.setdefault((span["pid"], span["tid"]), [])
        while stack and stack[-1] <= span["ts"] + 1e-4:
            stack.pop()
        assert not stack or span["ts"] + span["dur"] <= stack[-1] + 1e-4, span
        stack.append(span["ts"] + span["dur"])


@contextmanager
def job(code, *arguments):
    """A program that has printed a line, and is killed at the end of the block."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd="/") as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()
