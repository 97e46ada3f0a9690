"""Every public call of the training layer, on its success path and on its error path."""

import itertools
import os
from types import SimpleNamespace

import pytest
from leaks import failing, leaks, public_calls

import gpuprobe
from gpuprobe import distributed, measure, models, patches, precision
from gpuprobe.precision import FSDP2MixedPrecisionSettings, MixedPrecisionSettings


def isolate(size):
    for name in ("GPU_DEVICES_ISOLATED", "CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
    distributed.isolate_cuda_device("w", 0, size, "e", "t", timeout=60)


def join(size):
    distributed.reveal_pg_identity("e", "t", 0)
    distributed.wait_for_group("e", "t", 0, size, timeout=0)


def gather_spans():
    with gpuprobe.Timeline(devices=0) as timeline, gpuprobe.span("a"):
        return distributed.gather_spans(timeline)


def gather_measurement():
    with measure(0) as m:
        pass
    return distributed.gather_measurements(m)


PATHS = {
    "isolate_cuda_device": (lambda: isolate(1), lambda: isolate(2)),
    "reveal_pg_identity": (lambda: join(1), lambda: distributed.reveal_pg_identity("e", "", 0)),
    "wait_for_group": (lambda: join(1), lambda: join(2)),
    "get_gpu_info": (distributed.get_gpu_info, lambda: distributed.get_gpu_info("no model")),
    "gather_gpu_info": (
        distributed.gather_gpu_info,
        lambda: distributed.gather_gpu_info("no model"),
    ),
    "gather_health": (distributed.gather_health, lambda: distributed.gather_health(timeout=-1)),
    "JobHealth.status": (lambda: distributed.gather_health().status, None),
    "JobHealth.faults": (lambda: distributed.gather_health().faults, None),
    "gather_measurements": (gather_measurement, lambda: distributed.gather_measurements(None)),
    "JobMeasurement.totals": (lambda: gather_measurement().totals, None),
    "JobMeasurement.to_dict": (lambda: gather_measurement().to_dict(), None),
    "gather_spans": (gather_spans, lambda: distributed.gather_spans(None)),
    "JobSpans.to_dict": (lambda: gather_spans().to_dict(), None),
    "Straggler.to_dict": (distributed.Straggler(0, "a", "b", 2, 2, 1, "gpu", "").to_dict, None),
    "set_cuda_device": (
        lambda: distributed.set_cuda_device("cpu"),
        lambda: distributed.set_cuda_device(0),
    ),
    "is_running_with_torchrun": (distributed.is_running_with_torchrun, None),
    "import_class_from_path": (
        lambda: models.import_class_from_path("os.path.join"),
        lambda: models.import_class_from_path("os.path.nothing"),
    ),
    "sliding_window_overwrite": (
        lambda: models.sliding_window_overwrite("model"),
        lambda: models.sliding_window_overwrite("./empty"),
    ),
    "apply": (patches.apply, lambda: patches.apply("nothing")),
    "undo": (patches.undo, lambda: patches.undo("nothing")),
    "is_npu_available": (patches.is_npu_available, None),
    "has_bfloat_support": (precision.has_bfloat_support, None),
    "recommend_precision": (precision.recommend_precision, None),
    "MixedPrecisionSettings.fsdp2_policy": (
        lambda: MixedPrecisionSettings("bf16").fsdp2_policy,
        lambda: MixedPrecisionSettings("fp8"),
    ),
    "MixedPrecisionSettings.autocast": (
        lambda: MixedPrecisionSettings.BF_16.autocast("cpu"),
        lambda: MixedPrecisionSettings.BF_16.autocast("cpu:0"),
    ),
    "MixedPrecisionSettings.grad_scaler": (
        lambda: MixedPrecisionSettings.FP_16.grad_scaler("cpu"),
        lambda: MixedPrecisionSettings.FP_16.grad_scaler("cpu:0"),
    ),
    "MixedPrecisionSettings.needs_grad_scaler": (
        lambda: MixedPrecisionSettings.FP_16.needs_grad_scaler,
        None,
    ),
    "FSDP2MixedPrecisionSettings.fsdp2_policy": (
        lambda: FSDP2MixedPrecisionSettings("bf16", "fp32").fsdp2_policy,
        lambda: FSDP2MixedPrecisionSettings("bf16", "fp8"),
    ),
}


def test_every_public_call_has_a_case():
    modules = (distributed, models, patches, precision)
    assert {name for module in modules for name in public_calls(module)} == PATHS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", PATHS)
def test_no_leak(gpu_sim, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    # Meetings time out at once, while the driver has all the time that a busy machine needs.
    racing = SimpleNamespace(monotonic=itertools.count(step=100).__next__)
    monkeypatch.setattr(distributed._meeting, "time", racing)
    os.environ["GPUPROBE_RENDEZVOUS"] = "store"
    for folder in ("model", "empty"):
        (tmp_path / folder).mkdir()
    (tmp_path / "model/config.json").write_text('{"model_type": "qwen2"}')
    succeed, fail = PATHS[name]
    assert not leaks(succeed)
    assert not (fail and leaks(failing(fail)))
