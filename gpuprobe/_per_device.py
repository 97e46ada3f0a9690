"""Results for a few devices, in which an integer still means a CUDA ordinal."""

from __future__ import annotations

from _collections_abc import Collection
from _operator import index

from . import _core
from ._lookup import choose_devices, device
from .errors import DeviceNotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, TypeVar

    from ._device import Device
    from ._lookup import DeviceLike, Devices

    T = TypeVar("T")


class Selection:
    """Some devices, each once, with the CUDA ordinals that they had when they were chosen."""

    def __init__(self, which: Devices) -> None:
        view = _core.current_view()
        self.devices = tuple(dict.fromkeys(choose_devices(which)))
        if not self.devices:
            if which is None:
                raise DeviceNotFoundError(f"There is no device to read. {view}")
            raise ValueError("No device was given. Leave `devices` out for the visible ones.")
        ordinals = {gpu: ordinal for ordinal, gpu in enumerate(view.devices)}
        self.ordinals = tuple(map(ordinals.get, self.devices))
        self.columns = {o: column for column, o in enumerate(self.ordinals) if o is not None}
        self.labels = tuple(
            str(gpu) if ordinal is None else f"cuda:{ordinal}"
            for gpu, ordinal in zip(self.devices, self.ordinals, strict=True)
        )

    def column(self, which: DeviceLike) -> int:
        if hasattr(which, "__index__") and not isinstance(which, bool):
            found = self.columns.get(index(which))  # type: ignore[arg-type]
        else:
            gpu = device(which)
            found = self.devices.index(gpu) if gpu in self.devices else None
        if found is None:
            raise DeviceNotFoundError(
                f"Device {which!r} was not read here. Choose from: {', '.join(self.labels)}."
            )
        return found


class PerDevice(Collection["T"]):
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
        return value in self._values

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        return np.array(self._values, dtype)

    def __repr__(self) -> str:
        return repr(dict(zip(self._selection.labels, self._values, strict=True)))
