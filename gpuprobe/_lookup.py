"""Counting devices, and finding them by whatever a user calls them."""

from __future__ import annotations

import sys

from . import _core
from ._device import Device, known_uuid
from ._topology import inventory
from .errors import DeviceNotFoundError, DriverNotLoadedError, LibraryNotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Protocol, SupportsIndex, TypeAlias

    class TorchDevice(Protocol):
        @property
        def type(self) -> str: ...
        @property
        def index(self) -> int | None: ...

    DeviceLike: TypeAlias = Device | SupportsIndex | str | TorchDevice
    Devices: TypeAlias = Iterable[DeviceLike] | DeviceLike | None

_FORMS = 'a CUDA ordinal, "cuda:N", a UUID or its start ("GPU-...", "MIG-...") or a torch.device'


def gpu_count() -> int:
    """The number of /dev/nvidiaN nodes. It needs no driver, and ignores CUDA_VISIBLE_DEVICES.

    It is 0 on macOS. On Windows it is torch's count, or 0 without torch.
    """
    if sys.platform == "win32":
        try:
            import torch
        except ImportError:
            return 0
        return int(torch.cuda.device_count())
    return 0 if sys.platform == "darwin" else _core.count_device_nodes("/dev")


def device_count() -> int:
    """The number of devices that CUDA would show: 0 without a library or a driver."""
    try:
        return len(_core.current_view().devices)
    except (LibraryNotFoundError, DriverNotLoadedError):
        return 0


def devices() -> list[Device]:
    """The devices that CUDA would show, in CUDA's order."""
    return list(_core.current_view().devices)


def physical_devices() -> list[Device]:
    """Every GPU in NVML's order, whatever CUDA_VISIBLE_DEVICES says."""
    return list(inventory().gpus)


def device(which: DeviceLike = 0) -> Device:
    """The device with this CUDA ordinal, "cuda:N", UUID, start of a UUID or torch.device.

    A UUID finds its device even where CUDA_VISIBLE_DEVICES hides it.
    """
    if isinstance(which, Device):
        return which
    if isinstance(which, str):
        return _by_text(which)
    if hasattr(which, "__index__"):
        return _core.current_view().at(which)  # type: ignore[arg-type]
    if hasattr(which, "type") and hasattr(which, "index"):
        return _by_text(which.type if which.index is None else f"{which.type}:{which.index}")
    raise TypeError(f"A device is {_FORMS}, not {which!r}.")


def choose_devices(which: Devices) -> tuple[Device, ...]:
    """The meaning of a `devices=` argument: several devices, one, or None for the visible ones."""
    if which is None:
        return _core.current_view().devices
    if isinstance(which, str) or not hasattr(which, "__iter__"):
        return (device(which),)
    return tuple(map(device, which))  # type: ignore[arg-type]


def started_torch_device() -> int | None:
    """torch's current CUDA ordinal, if torch has started CUDA. Asking never starts it."""
    cuda = sys.modules.get("torch.cuda")
    return int(cuda.current_device()) if cuda and cuda.is_initialized() else None


def _by_text(text: str) -> Device:
    if text == "cuda":
        return device(started_torch_device() or 0)
    if text.startswith(("GPU-", "MIG-")):
        return _by_uuid(text)
    number = text.removeprefix("cuda:")
    if text != number and number.isascii() and number.removeprefix("-").isdigit():
        return device(int(number))
    raise ValueError(f"A device is {_FORMS}, not {text!r}.")


def _by_uuid(start: str) -> Device:
    everything = inventory().by_place.values()
    matches = [each for each in everything if (known_uuid(each) or "").startswith(start)]
    if len(matches) == 1:
        return matches[0]
    found = f"{len(matches)} devices have" if matches else "No device has"
    listing = "".join(f"\n  {each}" for each in matches or everything)
    raise DeviceNotFoundError(f"{found} a UUID that starts with {start!r}. Choose from:{listing}")
