"""One training loop, on the CPU, under every preset."""

import pytest
import torch

from gpuprobe.precision import MixedPrecisionSettings

pytestmark = pytest.mark.filterwarnings("error")

COMPUTES_IN = {
    "FP_16": torch.float16,
    "BF_16": torch.bfloat16,
    "BF_16_WORKING": torch.float32,
    "MIXED_PRECISION_MEGATRON": torch.bfloat16,
    "FP_32": torch.float32,
    "NO_MIXED_PRECISION": torch.float32,
}
FP32_PRESETS = [name for name, dtype in COMPUTES_IN.items() if dtype == torch.float32]


def train(preset, steps, loss_weight=1.0):
    """Fits y = 2x from a weight of 0. Gives the weight and the dtype of the outputs."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25 / loss_weight)
    scaler, x = preset.grad_scaler("cpu"), torch.ones(4, 1)
    for _ in range(steps):
        optimizer.zero_grad()
        with preset.autocast("cpu"):
            y = model(x)
            loss = torch.nn.functional.mse_loss(y, 2 * x) * loss_weight
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert model.weight.dtype == torch.float32
    return model.weight.item(), y.dtype


@pytest.mark.parametrize("preset", MixedPrecisionSettings)
def test_it_learns_in_the_presets_dtype(preset):
    assert train(preset, steps=20) == (pytest.approx(2, abs=0.02), COMPUTES_IN[preset.name])
    assert preset.grad_scaler("cpu").is_enabled() is (preset.name == "FP_16")


@pytest.mark.parametrize("preset", MixedPrecisionSettings)
def test_gradients_too_small_for_fp16_are_kept(preset):
    assert train(preset, steps=1, loss_weight=2.0**-30)[0] == pytest.approx(1)


def test_a_step_that_overflows_is_skipped():
    assert train(MixedPrecisionSettings.FP_16, steps=1, loss_weight=2.0**10)[0] == 0


@pytest.mark.parametrize("name", FP32_PRESETS)
def test_nothing_is_done_where_nothing_is_needed(name):
    preset = MixedPrecisionSettings[name]
    with preset.autocast():  # For CUDA, which need not be there.
        assert not torch.is_autocast_enabled("cuda")
    with torch.autocast("cpu"), preset.autocast("cpu"):
        assert torch.is_autocast_enabled("cpu")
    loss = torch.ones(())
    assert preset.grad_scaler().scale(loss) is preset.grad_scaler(fsdp1=True).scale(loss) is loss


@pytest.mark.parametrize("preset", MixedPrecisionSettings)
def test_autocast_decorates_under_every_preset(preset):
    is_casting = preset.autocast("cpu")(lambda: torch.is_autocast_enabled("cpu"))
    assert is_casting() is is_casting() is (preset.name not in FP32_PRESETS)


@pytest.mark.parametrize("preset", MixedPrecisionSettings)
@pytest.mark.parametrize("wrong", ["cuda:0", "gpu", "", 0, None, torch.device("cpu")], ids=repr)
def test_a_wrong_device_type_fails_under_every_preset(preset, wrong):
    for method in (preset.autocast, preset.grad_scaler):
        with pytest.raises(ValueError, match='such as "cuda" or "cpu"'):
            method(wrong)
