"""gpuprobe.models, on real transformers and local configs."""

import collections
import json
import unittest.mock

import pytest
import torch
from support import python

from gpuprobe.models import import_class_from_path, sliding_window_overwrite

OFF = {"use_sliding_window": False, "sliding_window": 64}
CONFIGS = [
    {"model_type": "qwen2", **OFF},
    {"model_type": "qwen2_moe", **OFF},
    {"model_type": "llava", "text_config": {"model_type": "qwen2", **OFF}},
    {"model_type": "qwen2", **OFF, "use_sliding_window": True},
    {"model_type": "mistral", "sliding_window": 64},
    {"model_type": "llama"},
]


def folder_with(config, folder):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.slow
def test_the_window_on_old_and_current_transformers(tmp_path, old_stack):
    folders = [folder_with(config, tmp_path / str(i)) for i, config in enumerate(CONFIGS)]
    code = f"import gpuprobe.models as m; print([*map(m.sliding_window_overwrite, {folders})])"
    override = {"sliding_window": None}
    assert python(code, env=old_stack) == str([override, {}, override, {}, {}, {}])
    # These turn the window off themselves, and Qwen2-MoE would break on None.
    assert [*map(sliding_window_overwrite, folders)] == [{}] * 6


@pytest.mark.slow
def test_remote_code_runs_only_when_trusted(tmp_path):
    folder = folder_with(
        {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}, **OFF}, tmp_path / "model"
    )
    (tmp_path / "model/mine.py").write_text(
        "import transformers\nprint('ran')\n"
        "class Config(transformers.PretrainedConfig):\n    model_type = 'mine'\n"
    )
    code = f"""
        from gpuprobe.models import sliding_window_overwrite
        try:
            sliding_window_overwrite({folder!r})
        except ValueError as error:
            print("trust_remote_code" in str(error))
        print(sliding_window_overwrite({folder!r}, trust_remote_code=True))
    """
    assert (
        python(code, env={"HF_HOME": str(tmp_path / "home")})
        == "True\nran\n{'sliding_window': None}"
    )


def test_import_class_from_path():
    assert import_class_from_path("torch.optim.AdamW") is torch.optim.AdamW
    assert import_class_from_path("collections.Counter.update") is collections.Counter.update
    assert import_class_from_path("unittest.main.TestProgram") is unittest.main
    assert import_class_from_path("xml.dom.minidom.Node").__name__ == "Node"


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("torch.optim.AdamX", ImportError, "torch.optim has no 'AdamX'"),
        ("torch.optimm.AdamW", ImportError, "torch has no 'optimm'"),
        ("tooorch.AdamW", ModuleNotFoundError, "no module 'tooorch'"),
        ("broken_plugin.Thing", ModuleNotFoundError, "its_dependency"),
        ("AdamW", ValueError, "a module and a name"),
        ("torch..AdamW", ValueError, "a module and a name"),
    ],
)
def test_the_missing_part_is_named(path, error, message, tmp_path, monkeypatch):
    (tmp_path / "broken_plugin.py").write_text("import its_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(error, match=message):
        import_class_from_path(path)
