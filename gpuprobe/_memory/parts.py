"""What the memory of this process is made of."""

from __future__ import annotations

from .torch_counters import TorchCounters


def own_parts(
    own: int | None, counters: TorchCounters | None
) -> tuple[int | None, int | None, int | None]:
    """Tensors, cache and outside torch. None is negative, and they add up to a known `own`.

    An engine that sleeps gives memory back without telling torch, so the driver's figure counts:
    the excess comes off the cache first, and then off the tensors. Without counters all three are
    unknown.
    """
    if counters is None:
        return None, None, None
    tensors = max(counters.allocated, 0)
    reserved = max(counters.reserved, tensors)
    if own is None:
        return tensors, reserved - tensors, None
    tensors, reserved = min(tensors, own), min(reserved, own)
    return tensors, reserved - tensors, own - reserved
