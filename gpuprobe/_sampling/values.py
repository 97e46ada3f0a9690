"""A few metrics of one device, with a deadline and without NumPy."""

from .. import _core
from .._catalog import plan_for
from .._devices.device import Device
from .._waiting.steps import Steps


def reading(
    gpu: Device, metrics: tuple[str, ...], seconds: float, skips_hung: bool = False
) -> Steps[list[float]]:
    """The values, or the first one's error."""
    readout = plan_for(metrics)[1].post((gpu,), skips_hung=skips_hung)
    yield readout, seconds
    [answers] = readout.answers()
    for name, status in zip(metrics, answers.statuses, strict=True):
        if status:
            raise _core.make_error(status, f"read {name}", gpu)
    return answers.values
