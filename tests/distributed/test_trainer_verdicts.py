"""The report on real trainers under torchrun with gloo, which have only the callback."""

import resource
from pathlib import Path

import pytest
from support import cli
from timelines import report

pytestmark = pytest.mark.slow

JOB = Path(__file__).with_name("trainer_job.py")
PHASES = ("data", "forward", "backward")


@pytest.fixture(autouse=True)
def no_core_files():
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_CORE, limits)


def found(folder):
    return [(each["code"], each["ranks"]) for each in report(folder)["findings"]]


@pytest.mark.parametrize("library", ["transformers", "lightning"])
def test_slow_sound_and_stuck(gpu_sim, visible, torchrun, tmp_path, library):
    visible("0,1")
    torchrun(2, JOB, library, tmp_path, "sound", *PHASES, "input", "logged", "python", status=1)
    first = cli("report", tmp_path / "sound").stdout.splitlines()[0]
    assert first.startswith("Checked, and not found: stalls; slow ranks in ")
    assert all(name in first for name in (*PHASES, "optimizer", "waiting for data"))
    for phase in PHASES:
        assert found(tmp_path / phase) == [("straggler", [1])]
        assert f"is slow in '{phase}'" in report(tmp_path / phase)["findings"][0]["message"]
    assert found(tmp_path / "input") == [("input_bound", [0, 1])]
    assert "cannot be compared over 'forward'" in report(tmp_path / "logged")["unchecked"][0]

    torchrun(2, JOB, library, tmp_path, "gil", status=1)
    for how in ("python", "gil"):
        assert found(tmp_path / how) == [("stalled", [1])]
        message = report(tmp_path / how)["findings"][0]["message"]
        assert "in 'forward', at pause (trainer_job.py" in message
        assert ("held the GIL" in message) == (how == "gil")
