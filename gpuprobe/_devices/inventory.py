"""Which devices this machine has."""

from __future__ import annotations

from .. import _core, visible
from .._faults import LOST, fault_of, is_lacking
from .._waiting import Deadline, NotYet
from ..errors import NO_PERMISSION, SILENT, GpuProbeError
from .device import Device, known_uuid, make_device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Inventory:
    """Every GPU and MIG slice, as one enumeration found them. A sick GPU keeps its place."""

    def __init__(self, listing: _core._Listing, epoch: int) -> None:
        if listing.status:
            raise _core.make_error(listing.status, "list the GPUs", None)
        self.listing, self.epoch = listing, epoch
        self.gpus: list[Device] = []
        self.by_place: dict[int | tuple[int, int], Device] = {}
        self.usable: list[visible.Gpu] = []

        uuids = _uuids(listing.gpus)
        for entry in listing.gpus:
            index, uuid = entry.index, entry.uuid
            gpu = make_device(uuid, entry.name, index, is_shared=uuids.count(uuid) > 1)
            self.by_place[index] = gpu
            self.gpus.append(gpu)
            for part in entry.slices:
                self.by_place[index, part.slot] = make_device(
                    part.uuid, part.name, index, gpu, part.slot, uuids.count(part.uuid) > 1
                )
            parts = [
                visible.Slice(part.slot, part.uuid, part.gpu_instance, part.compute_instance)
                for part in entry.slices
            ]
            # NVML counts a GPU that this process may not open. CUDA does not.
            if entry.is_identified or entry.status != NO_PERMISSION:
                slices = parts if entry.mig_enabled else None
                self.usable.append(visible.Gpu(index, as_cuda_has_it(uuid), slices))

        self._sick = [entry for entry in listing.gpus if entry.status not in (0, SILENT)]
        self._lacks_version = bool(listing.driver_version_status) and not is_lacking(
            listing.driver_version_status
        )

    @property
    def driver_version(self) -> str:
        if status := self.listing.driver_version_status:
            raise _core.make_error(status, "read the driver's version", None)
        return self.listing.driver_version

    @property
    def driver_major(self) -> int:
        """It decides only how many MIG slices CUDA shows."""
        major = self.listing.driver_version.partition(".")[0]
        if major.isdecimal():
            return int(major)
        return 0 if "nvmlDeviceGetTemperatureV" in _core.find_library().missing else 570

    @property
    def silent(self) -> list[Device]:
        return [self.gpus[entry.index] for entry in self.listing.gpus if entry.status == SILENT]

    @property
    def sound(self) -> set[Device]:
        """The GPUs that were listed without fault, and their slices."""
        return {gpu for gpu in self.by_place.values() if not self.entry_of(gpu).status}

    @property
    def has_failures(self) -> bool:
        return bool(self._sick) or self._lacks_version

    def entry_of(self, device: Device) -> _core._Gpu:
        """What the listing says of one of its GPUs, or of a slice's parent."""
        return self.listing.gpus[self.gpus.index(device.parent or device)]

    def doubt(self) -> GpuProbeError | None:
        """An error that leaves it unknown what CUDA shows of some GPU, and so of all after it."""
        for entry in self._sick:
            is_closed = entry.status == NO_PERMISSION and not entry.is_identified
            if entry.mig_enabled or not (is_closed or fault_of(entry.status) == LOST):
                return _core.make_error(entry.status, "list the devices", self.gpus[entry.index])
        return None

    def settles(self, uuids: Sequence[str]) -> bool:
        """Whether no GPU that is still to answer could change what these whole UUIDs mean."""
        return self.listing.is_final or self.has(uuids)

    def has(self, uuids: Sequence[str]) -> bool:
        """Whether each is the whole UUID of a device on a GPU that was listed without fault."""
        sound = [gpu for gpu in self.listing.gpus if not gpu.status]
        known = {*filter(None, _uuids(sound))}
        return bool(uuids) and {*uuids} <= known | {*map(as_cuda_has_it, known)}

    def still_holds(self, deadline: Deadline) -> bool:
        """A failure is never remembered: it holds only while the sick GPUs fail as they did."""
        if self.epoch != _core.listing_epoch():
            return False
        if not self.has_failures:
            return True
        if self._lacks_version or not deadline.is_endless:
            return False  # Only an enumeration can ask under a deadline.
        return all(_core.describe_gpu(entry.index) == entry for entry in self._sick)

    def matching(self, start: str) -> list[Device]:
        """The devices with this UUID, or else those whose UUID starts so."""
        names = {
            gpu: (uuid, as_cuda_has_it(uuid))
            for gpu in self.by_place.values()
            if (uuid := known_uuid(gpu))
        }
        exact = [gpu for gpu, both in names.items() if start in both]
        return exact or [g for g, both in names.items() if any(n.startswith(start) for n in both)]

    def may_hide(self, start: str) -> bool:
        """Whether the UUID may be that of a GPU that cannot tell its own, or its slices'."""
        lost = [gpu for gpu in self.listing.gpus if fault_of(gpu.status) == LOST]
        may_be_lost = any(start.startswith("MIG-") or not gpu.is_identified for gpu in lost)
        return may_be_lost or bool(self.silent or self.doubt())


def _uuids(gpus: list[_core._Gpu]) -> list[str]:
    return [gpu.uuid for gpu in gpus] + [part.uuid for gpu in gpus for part in gpu.slices]


def as_cuda_has_it(uuid: str) -> str:
    """NVML gives a Jetson's UUID without the prefix."""
    return uuid if not uuid or visible.names_uuids(uuid) else f"GPU-{uuid}"


_inventory: Inventory | None = None


class Lister:
    """Lists the GPUs for one call. However often the call asks, it waits for a GPU once."""

    _enumeration: _core.Enumeration | None = None  # Under way, between one NotYet and the next.
    _listed: Inventory | None = None
    _has_waited_for_all = False

    def __init__(self, timeout: float | None = None, *, may_block: bool = True) -> None:
        self.deadline, self._may_block = Deadline(timeout), may_block

    def inventory(self, uuids: Sequence[str] = ()) -> Inventory:
        """With `uuids`, it waits for no other GPU once those are found."""
        # No lock, since listing waits for the driver. Threads that race each list for themselves.
        global _inventory
        if self._listed and (self._has_waited_for_all or self._listed.settles(uuids)):
            return self._listed
        known = None if self._enumeration else _inventory
        if known and known.settles(uuids) and known.still_holds(self.deadline):
            return known
        self._listed = _inventory = self.list_afresh(uuids)
        self._has_waited_for_all = not (uuids and self._listed.settles(uuids))
        return self._listed

    def list_afresh(self, uuids: Sequence[str] = ()) -> Inventory:
        """Asks the driver whatever is known, and so notices that MIG slices have changed."""
        if not self._enumeration:
            for_reading = min(self.deadline.timeout / 4, 0.5)  # One silent GPU must leave this.
            seconds = max(0.0, self.deadline.left() - for_reading)
            self._enumeration = _core.Enumeration(uuids, seconds)
        self.wait(self._enumeration.wait)
        listing, epoch = self._enumeration.collect(), self._enumeration.epoch()
        self._enumeration = None
        self.dismiss_threads()
        known = _inventory
        is_unchanged = known and known.epoch == epoch and known.listing == listing
        return known if known and is_unchanged else Inventory(listing, epoch)

    def wait(self, has_happened: Callable[[float], bool]) -> bool:
        """Whether it has happened by the deadline. `has_happened` waits up to so many seconds."""
        if has_happened(self.deadline.left() if self._may_block else 0):
            return True
        if self.deadline.left() and not self._may_block:
            raise NotYet
        return False

    def timed_out(self, action: str) -> GpuProbeError:
        return _core.make_error(SILENT, action, None)

    def dismiss_threads(self) -> None:
        """A plain call leaves no thread behind, since Python warns of a fork beside one."""
        if self.deadline.is_endless and self._may_block:
            _core.dismiss_idle_threads()


def inventory() -> Inventory:
    return Lister().inventory()
