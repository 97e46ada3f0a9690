"""Results for a few devices, in which an integer still means a CUDA ordinal."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from operator import index
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .. import _core
from ..errors import DeviceNotFoundError
from .cuda_view import Finder, View
from .device import Device, has_become, known_uuid
from .lookup import DeviceLike, Devices, choose_devices, device

if TYPE_CHECKING:
    # A view, or the variables from which to work it out if anybody asks for an ordinal.
    Numbering: TypeAlias = View | _core._Variables

T = TypeVar("T")


def select(which: Devices, finder: Finder | None = None) -> Selection:
    """The meaning of a `devices=` argument that must name some device. Each is kept once."""
    if isinstance(which, Selection):
        return which
    finder = finder or Finder()
    devices = tuple(dict.fromkeys(choose_devices(which, finder)))
    if not devices:
        if which is None:
            raise DeviceNotFoundError(f"There is no device to read. {finder.view()}")
        raise ValueError("No device was given. Leave `devices` out for the visible ones.")
    numbering = finder.numbering()
    # Devices named by UUID must not wait for a silent GPU only to learn their ordinals.
    if not isinstance(numbering, View):
        uuids = [known_uuid(gpu) or "" for gpu in devices]
        machine = finder.inventory(uuids)
        if machine.listing.is_final and not machine.doubt():
            numbering = finder.view()
    return Selection(devices, numbering)


def select_unnumbered(devices: Iterable[Device]) -> Selection:
    """Unlike `select`, it never waits to learn CUDA's ordinals."""
    return Selection(tuple(dict.fromkeys(devices)), Finder().numbering())


def wholes_of(devices: Iterable[Device]) -> tuple[Device, ...]:
    """The GPUs that these are, or are slices of, each once."""
    return tuple(dict.fromkeys(device.parent or device for device in devices))


class Selection:
    """Some devices, with the CUDA ordinals that they had when they were chosen."""

    # These three are set when first asked for.
    ordinals: tuple[int | None, ...]
    columns: dict[int, int]
    labels: tuple[str, ...]

    def __init__(self, devices: tuple[Device, ...], numbering: Numbering) -> None:
        self.devices = devices
        self._numbering = numbering

    @property
    def is_numbered(self) -> bool:
        """Whether the ordinals can be had without listing the GPUs."""
        return "columns" in vars(self) or isinstance(self._numbering, View)

    @property
    def indices(self) -> tuple[int | None, ...]:
        """NVML's. A pickle keeps them, since they are of the machine on which it was made."""
        kept: tuple[int | None, ...] | None = vars(self).get("_indices")
        return kept or tuple(map(_core.last_index, self.devices))

    @property
    def names(self) -> tuple[str, ...]:
        """For messages, which must not wait."""
        return self.labels if self.is_numbered else tuple(map(str, self.devices))

    def __getattr__(self, name: str) -> Any:
        if name not in ("ordinals", "columns", "labels"):
            raise AttributeError(name)
        numbering = self._numbering
        view = numbering if isinstance(numbering, View) else View(numbering, Finder())
        ordinals = {gpu: ordinal for ordinal, gpu in enumerate(view.devices)}
        self.ordinals = tuple(map(ordinals.get, self.devices))
        self.labels = tuple(
            str(gpu) if ordinal is None else f"cuda:{ordinal}"
            for gpu, ordinal in zip(self.devices, self.ordinals, strict=True)
        )
        self.columns = {o: column for column, o in enumerate(self.ordinals) if o is not None}
        return vars(self)[name]

    def __getstate__(self) -> dict[str, object]:
        if not self.is_numbered:
            return {**vars(self), "_indices": self.indices}
        kept = ("devices", "ordinals", "columns", "labels")
        return {**{name: getattr(self, name) for name in kept}, "_indices": self.indices}

    def column(self, which: DeviceLike) -> int:
        if hasattr(which, "__index__") and not isinstance(which, bool):
            found = self.columns.get(index(which))  # type: ignore[arg-type]
        elif (
            isinstance(which, str) and (uuids := [*map(known_uuid, self.devices)]).count(which) == 1
        ):
            found = uuids.index(which)  # With no driver, as on the machine that opens a pickle.
        else:
            gpu = device(which)
            found = self.devices.index(gpu) if gpu in self.devices else self._late_column(gpu)
        if found is None:
            raise DeviceNotFoundError(
                f"Device {which!r:.80} was not read here. Choose from: {', '.join(self.names)}."
            )
        return found

    def _late_column(self, gpu: Device) -> int | None:
        """The column of a GPU that could not tell its UUID when it was chosen."""
        columns = (i for i, ours in enumerate(self.devices) if has_become(ours, gpu))
        return next(columns, None)


class PerDevice(Collection[T]):
    """A value for each device. Index it with anything that `gpuprobe.device` takes.

    Iteration and `numpy.array` give the values, in the order of `devices`.
    """

    def __init__(self, selection: Selection, values: Iterable[T]) -> None:
        self._selection = selection
        self._values = list(values)

    @property
    def devices(self) -> tuple[Device, ...]:
        return self._selection.devices

    def __getitem__(self, which: DeviceLike) -> T:
        return self._values[self._selection.column(which)]

    def __iter__(self) -> Iterator[T]:
        return iter(self._values)

    def __contains__(self, value: object) -> bool:
        is_name = isinstance(value, str) and value.startswith(("cuda", "GPU-", "MIG-"))
        if is_name or type(value) in (int, Device):
            raise TypeError(
                f"{value!r:.80} may mean a device, and `in` looks among the values. Write "
                "`gpuprobe.device(0) in result.devices`, or `value in list(result)`."
            )
        return value in self._values

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        return np.array(self._values, dtype)

    def __repr__(self) -> str:
        return repr(dict(zip(self._selection.names, self._values, strict=True)))
