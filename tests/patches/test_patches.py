"""The patches, on real tensordict and ModelScope."""

import functools
import os
import sys
import types
from pathlib import Path

import pytest
import torch
from support import python, run

from gpuprobe import patches

HERE = Path(__file__).parent
COPY = """
    import torch, stand_in_npu, tensordict, gpuprobe.patches as patches
    def copied():
        on_npu = tensordict.TensorDict({"x": stand_in_npu.NpuTensor(torch.ones(1))}, [1])
        return on_npu.to("cpu")["x"].item()
    before, original = copied(), tensordict.TensorDictBase._sync_all
    status, after = patches.apply()["npu_tensordict"].status, copied()
    patches.apply()
    patches.undo()
    print(before, status, after, copied(), tensordict.TensorDictBase._sync_all is original)
"""


@pytest.fixture(autouse=True)
def undone():
    yield
    patches.undo()


def test_nothing_is_needed_here():
    assert not patches.is_npu_available()
    assert {report.status for report in patches.apply().values()} == {"not needed"}
    with pytest.raises(ValueError, match="Choose from"):
        patches.apply("npu")


@pytest.mark.slow
def test_old_tensordict_gives_stale_data_until_patched(old_stack):
    assert python(COPY, cwd=HERE, env=old_stack) == "0.0 applied 1.0 0.0 True"


@pytest.mark.slow
def test_current_tensordict_is_left_alone():
    assert python(COPY, cwd=HERE) == "1.0 not needed 1.0 1.0 True"


def wrapped(function, file):
    source = "def wrapper(*args, **kwargs): raise RuntimeError('not supported in npu')"
    names = {}
    exec(compile(source, file, "exec"), names)
    return functools.wraps(function)(names["wrapper"])


def test_only_torch_npus_wrapper_is_removed(monkeypatch):
    npus, others = "/site/torch_npu/utils/npu_intercept.py", "/site/profiler/hooks.py"
    monkeypatch.setattr(
        torch, "npu", types.SimpleNamespace(is_available=lambda: True), raising=False
    )
    plain, profiled = torch.nested.nested_tensor, wrapped(torch.nested.as_nested_tensor, others)
    monkeypatch.setattr(torch.nested, "as_nested_tensor", profiled)
    assert patches.apply()["npu_nested_tensor"].status == "not needed"

    refusing = wrapped(plain, npus)
    monkeypatch.setattr(torch.nested, "nested_tensor", refusing)
    monkeypatch.setattr(torch.nested, "as_nested_tensor", wrapped(profiled, npus))
    assert [patches.apply()["npu_nested_tensor"].status for _ in "12"] == ["applied"] * 2
    assert (torch.nested.nested_tensor, torch.nested.as_nested_tensor) == (plain, profiled)
    patches.undo()
    assert torch.nested.nested_tensor is refusing

    monkeypatch.setattr(torch.nested, "nested_tensor", wrapped(refusing, others))
    assert str(patches.apply()["npu_nested_tensor"]).startswith("failed: another decorator")


@pytest.mark.parametrize("variable", ["GPUPROBE_EXTERNAL_MODULES", "VERL_USE_EXTERNAL_MODULES"])
def test_external_modules(variable, tmp_path, monkeypatch, caplog):
    (tmp_path / "plugin_a.py").write_text("import gpuprobe.patches; gpuprobe.patches.apply()")
    (tmp_path / "plugin_b.py").write_text("raise SystemExit(3)")
    monkeypatch.syspath_prepend(tmp_path)
    os.environ[variable] = " plugin_b, ,,json , plugin_a,"
    report = patches.apply()["external_modules"]
    assert (report.status, "plugin_a" in sys.modules) == ("failed", True)
    assert "'plugin_b' (SystemExit" in report.reason
    assert variable in caplog.text
    os.environ[variable] = "json, plugin_a"
    assert str(patches.apply()["external_modules"]) == "applied: imported json, plugin_a"
    patches.undo()
    assert ("plugin_a" in sys.modules, "json" in sys.modules) == (False, True)


def test_a_switch_that_is_neither_true_nor_false():
    os.environ["VERL_USE_MODELSCOPE"] = "maybe"
    assert "true or false, not 'maybe'" in patches.apply()["modelscope"].reason


@pytest.mark.slow
def test_downloads_go_to_modelscope(offline, tmp_path):
    variables = {
        "GPUPROBE_USE_MODELSCOPE": "True",
        "MODELSCOPE_DOWNLOAD_INTRA_CLOUD": "false",
        "MODELSCOPE_CACHE": str(tmp_path),
        "HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
        **dict.fromkeys(name for name in os.environ if name.lower().endswith("_proxy")),
    }
    done = run(*offline, sys.executable, HERE / "modelscope_download.py", env=variables)
    assert done.stdout.splitlines()[-1] == "OSError applied 24 OSError"
