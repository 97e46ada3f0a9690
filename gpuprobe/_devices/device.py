"""A device's fixed facts and identity. Its readings are native: see csrc/python/device.cpp."""

from __future__ import annotations

from .. import _core
from ..errors import GpuLostError, NotSupportedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .placement import Fabric
    from .tensor_cores import NumberFormat

# GPUs that have no memory of their own, by a word of their name. The core also knows them by their
# compute capability.
_INTEGRATED = frozenset({"GB10", "JMJWOA", "Thor", "Orin", "Xavier", "Tegra", "(nvgpu)"})


class Device(_core.Device):
    """A GPU or a MIG slice. Get one from `gpuprobe.device`, `devices` or `physical_devices`.

    It stands for one UUID, whatever later happens to CUDA_VISIBLE_DEVICES or to NVML's indices.
    """

    __slots__ = (
        "_bus_id",
        "_capability",
        "_facts",
        "_found_in",
        "_key",
        "_name",
        "_parent",
        "_uuid",
    )

    _bus_id: str | None
    _capability: tuple[int, int] | None
    _facts: dict[object, Any]  # What facts.py and the topology have learnt, and need not ask again.
    _found_in: int
    _key: str | tuple[str, int | None, int | None]
    _name: str
    _parent: Device | None
    _uuid: str

    def __new__(cls, *arguments: object) -> Device:
        raise TypeError("Get a Device from gpuprobe.device(...), not by calling the class.")

    @property
    def uuid(self) -> str:
        """`GPU-...` or `MIG-...`."""
        self._uuid = self._uuid or _core.read_uuid(self)
        return self._uuid

    @property
    def name(self) -> str:
        """The product's name."""
        self._name = self._name or _core.read_name(self)
        return self._name

    @property
    def nvml_index(self) -> int:
        """The index that nvidia-smi shows; the parent's for a MIG slice."""
        generation = _core.generation()
        if self._found_in != generation:
            try:
                _core.read_uuid(self)  # Any query finds the device afresh.
                self._found_in = generation
            except (GpuLostError, NotSupportedError):
                if _core.last_index(self) is None:
                    raise
        index = _core.last_index(self)
        assert index is not None
        return index

    @property
    def pci_bus_id(self) -> str:
        """Such as `00000000:18:00.0`; the parent's for a MIG slice."""
        self._bus_id = self._bus_id or _core.read_pci_bus_id(self._parent or self)
        return self._bus_id

    @property
    def compute_capability(self) -> tuple[int, int]:
        """(major, minor), such as (9, 0)."""
        self._capability = self._capability or _core.read_compute_capability(self._parent or self)
        return self._capability

    @property
    def cpus(self) -> frozenset[int] | None:
        """The CPUs that are near it, whether or not this process may use them; None if unknown."""
        from .placement import cpus_of

        return cpus_of(self)

    @property
    def numa_node(self) -> int | None:
        """The nearest NUMA node that has CPUs; None if unknown."""
        from .placement import numa_node_of

        return numa_node_of(self)

    @property
    def fabric(self) -> Fabric | None:
        """The NVLink domain of a cluster that it has joined, or None."""
        from .placement import fabric_of

        return fabric_of(self)

    @property
    def parent(self) -> Device | None:
        """The GPU that a MIG slice is part of; None for a whole GPU."""
        return self._parent

    def supports(self, number_format: NumberFormat) -> bool:
        """Whether its tensor cores have a format. A library may still lack the kernels for it.

        Args:
            number_format: "fp16", "bf16", "tf32", "fp8", "mxfp8" or "nvfp4".

        Raises:
            ValueError: For any other name.
        """
        from .tensor_cores import check_number_format, has_tensor_cores_for

        check_number_format(number_format)
        return has_tensor_cores_for(number_format, self.compute_capability, self.name)

    def own_memory(self, children: bool = False) -> int:
        """The bytes that the driver charges to this process, CUDA's context included.

        It is 0 where the process holds nothing.

        Args:
            children: Count all the processes that descend from this one too. One whose parent has
                exited no longer counts.

        Raises:
            NotSupportedError: Where the driver's list does not tell which processes are ours.
        """
        return int(self.read("own_memory_with_children" if children else "own_memory"))

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[object, ...]:
        if isinstance(self._key, tuple):  # It has no UUID, or not one of its own.
            uuid, index, slot = self._key
            return make_device, (uuid, self._name, index, self._parent, slot, True)
        # By UUID alone: the index may be another GPU's where this is unpickled.
        return make_device, (self._uuid or self._key, self._name, None, self._parent)

    def __str__(self) -> str:
        # Error messages use this, so it must not ask the driver.
        index = _core.last_index(self)
        if index is None:
            return str(self._key)
        place = f"{'a MIG slice of ' if self._parent else ''}NVML GPU {index}"
        return f"{place} ({self._uuid})" if self._uuid else place

    def __repr__(self) -> str:
        return f"<gpuprobe.Device: {', '.join(filter(None, (self._name, str(self))))}>"


def make_device(
    uuid: str,
    name: str,
    index: int | None,
    parent: Device | None = None,
    slot: int | None = None,
    is_shared: bool = False,
) -> Device:
    """A sick GPU has no name, and has either no UUID or no index and the start of a UUID."""
    is_prefix = index is None and not name
    device = _core.Device.__new__(
        Device,
        uuid=uuid,
        index=-1 if index is None else index,
        slot=-1 if slot is None else slot,
        is_slice=parent is not None or uuid.startswith("MIG-"),
        is_prefix=is_prefix,
        is_shared=is_shared,
        is_integrated=not _INTEGRATED.isdisjoint(name.replace("-", " ").split()),
    )
    device._key = uuid if uuid and not is_shared else (uuid, index, slot)
    device._uuid = "" if is_prefix else uuid
    device._name = name
    device._parent = parent
    device._bus_id = device._capability = None
    device._facts = {}
    device._found_in = 0 if index is None else _core.generation()
    return device


def has_become(sick: Device, gpu: Device) -> bool:
    """Whether `gpu` is the GPU that `sick` knew only by its place, or by what the user wrote."""
    if isinstance(sick._key, str):
        return not sick._name and gpu._uuid.startswith(sick._key)
    return sick._key == ("", _core.last_index(gpu), None) and not gpu._parent


def known_name(device: Device) -> str | None:
    """The name, if it can be given without asking the driver."""
    return device._name or None


def known_uuid(device: Device) -> str | None:
    """The UUID, if it can be given without asking the driver."""
    return device._uuid or None
