"""gpuprobe's exceptions, and what each NVML status means for the person who meets it."""

import os

_CONTROLS = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)), "?")


def printable(text: str) -> str:
    """Without what a terminal would obey, which the name of a file or a process can hold."""
    return text.translate(_CONTROLS)


class GpuProbeError(RuntimeError):
    """The base of every gpuprobe error. `code` is NVML's status, where NVML gave one."""

    since: float | None = None  # In `Measurement.errors`: how many seconds into the window.

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(printable(message) if isinstance(message, str) else message)
        self.code = code


class LibraryNotFoundError(GpuProbeError):
    """No NVML library could be loaded."""


class DriverNotLoadedError(GpuProbeError):
    """The library is there, but the kernel driver is not running."""


class DriverMismatchError(GpuProbeError):
    """The library and the kernel driver are of different versions."""


class AccessError(GpuProbeError):
    """This process is not allowed to ask."""


class GpuLostError(GpuProbeError):
    """The GPU has fallen off the bus, or needs a reset."""


class NotSupportedError(GpuProbeError):
    """The device or the driver does not offer this reading."""


class DeviceNotFoundError(GpuProbeError):
    """No device has this ordinal or UUID."""


class WaitTimeoutError(GpuProbeError, TimeoutError):
    """What was waited for did not happen in time."""


class DriverTimeoutError(GpuProbeError, TimeoutError):
    """The driver gave no answer in time."""


class MissingPackageError(GpuProbeError, ImportError):
    """An optional package is needed, and is not installed."""


class HostError(GpuProbeError):
    """The host has run out of threads, memory or the like. It says nothing about any GPU."""


class _NoGpuError(DriverNotLoadedError, DeviceNotFoundError):
    """The driver has no GPU to run, which for a program is the same as having no driver."""


# The core's own statuses: see csrc/nvml/status.hpp.
SILENT, IMPOSSIBLE, _VANISHED = 2**32 - 1, 2**32 - 2, 2**32 - 3
HOST_IDS, SIZE_HIDDEN = 2**32 - 5, 2**32 - 6
_INHERITED, NO_THREAD = 2**32 - 9, 2**32 - 10
INVALID_ARGUMENT, NO_PERMISSION, DRIVER_TIMEOUT = 2, 4, 10
_LIBRARY_NOT_FOUND = 12
_UNKNOWN = 999

_CONTAINER = "A running container can lose its GPUs when systemd reloads: restart it."
_RESET = "Look for an Xid line in `dmesg`, then reset the GPU or reboot."
_HUNG = "Allow it longer, or, if it stays silent, look for an Xid line in `dmesg`."
_MEANINGS: dict[int, tuple[type[GpuProbeError], str]] = {
    1: (GpuProbeError, "Another library in this process keeps shutting NVML down. Try again."),
    INVALID_ARGUMENT: (
        NotSupportedError,
        "The driver does not know this query, or a virtualisation layer refuses it. See whether "
        "nvidia-smi shows the value, and upgrade the driver.",
    ),
    3: (NotSupportedError, "This device does not offer it. `gpuprobe metrics` lists what it does."),
    NO_PERMISSION: (AccessError, "Check the permissions of /dev/nvidia*."),
    6: (DeviceNotFoundError, "It is no longer here. Call gpuprobe.shutdown() and look again."),
    8: (GpuLostError, "Its power cables are not all attached. Shut down and check them."),
    9: (
        DriverNotLoadedError,
        "Load the driver with `sudo modprobe nvidia`, or reboot after installing it.",
    ),
    DRIVER_TIMEOUT: (
        GpuProbeError,
        "The GPU did not answer the driver in time. Try again, and see `dmesg`.",
    ),
    11: (GpuLostError, f"The kernel has a problem with its interrupts. {_RESET}"),
    _LIBRARY_NOT_FOUND: (
        LibraryNotFoundError,
        "Install the NVIDIA driver, start the container with `--gpus all`, or set "
        "GPUPROBE_NVML_LIBRARY to the library's path.",
    ),
    13: (NotSupportedError, "The driver is too old for it: upgrade the driver."),
    15: (GpuLostError, _RESET),
    16: (GpuLostError, _RESET),
    17: (AccessError, f"Check the device cgroup. {_CONTAINER}"),
    18: (
        DriverMismatchError,
        "The driver was upgraded while running: reboot, or reload its kernel modules.",
    ),
    20: (HostError, "The host is out of memory. Free some, and try again."),
    23: (HostError, "The host is out of some resource, such as open files. See `ulimit -a`."),
    25: (NotSupportedError, "The driver does not know this form of the query: upgrade it."),
    26: (NotSupportedError, "The driver no longer offers it."),
    27: (GpuProbeError, "The driver is still starting or resetting the GPU. Try again."),
    28: (
        _NoGpuError,
        "The driver finds no GPU. See `lspci`, or start the container with `--gpus all`.",
    ),
}

NEEDS_ROOT = "The driver tells that only to root: use `sudo`, or a privileged container."
# Of what gpuprobe reads, nvml.h asks for root here, and for privileges on a GPU in MIG mode.
_FOR_ROOT = ("read sram_threshold_exceeded",)
_IN_MIG_MODE = (
    "A GPU in MIG mode tells that only to root: ask one of its slices. On any other GPU, check the "
    "permissions of /dev/nvidia*."
)

# Why the process lists do not tell what is this process's, by the core's status.
_UNOWNED = {
    HOST_IDS: "inside a container this driver lists the host's pids, so ours cannot be told from "
    "a stranger's. Upgrade to driver 565 or later, or start the container with `--pid=host`.",
    SIZE_HIDDEN: "the driver lists this process without a size, as on WSL and Windows, and in a "
    "container before driver 565. Upgrade the driver, or use your framework's own counters.",
    2**32 - 7: "this process has a CUDA context there, but the driver does not list it under its "
    "id, as in some sandboxes. Upgrade the driver, or use your framework's own counters.",
    2**32 - 8: "/proc does not show whose child a process is. Mount a /proc for this PID "
    "namespace, or ask about this process alone.",
}


def error_for_status(
    code: int, text: str, action: str, subject: object, library: str
) -> GpuProbeError:
    """The error for a failure to do `action` to `subject`, which the driver calls `text`."""
    asked = f"Cannot {action}" + ("" if subject is None else f" of {subject}")
    if code == SILENT:
        return DriverTimeoutError(f"{asked}: the driver is not answering. {_HUNG}")
    if code == _INHERITED:
        return GpuProbeError(
            f"{asked}: the window was opened before a fork. Open one in the child."
        )
    if code == NO_THREAD:
        return HostError(
            f"{asked}: this process may start no more threads. Raise `ulimit -u` (RLIMIT_NPROC) or "
            "the container's limit on pids (pids.max), or end some threads. No GPU is at fault."
        )
    if code in _UNOWNED:
        return NotSupportedError(f"{asked}: {_UNOWNED[code]}", 3)
    if code == IMPOSSIBLE:
        return GpuProbeError(
            f"{asked}: the driver gave a figure that cannot be true. A quota or vGPU layer, or a "
            "failing GPU, does that: compare with nvidia-smi, and see `dmesg`.",
            _UNKNOWN,
        )
    if code == _VANISHED:
        return GpuLostError(
            f"{asked}: it answers Unknown Error (NVML error {_UNKNOWN}) to everything, as a GPU "
            f"that is lost or has fallen off the bus does. {_RESET} {_CONTAINER}",
            _UNKNOWN,
        )
    kind, advice = _MEANINGS.get(code, (GpuProbeError, "Run `gpuprobe doctor`, and see `dmesg`."))
    if code == 3 and getattr(subject, "parent", None):
        advice = "A MIG slice does not offer it. Try its `.parent`."
    if code == NO_PERMISSION and action in _FOR_ROOT:
        advice = NEEDS_ROOT
    elif code == NO_PERMISSION and subject is not None and not getattr(subject, "parent", None):
        advice = _IN_MIG_MODE
    if code == _UNKNOWN and subject is None:
        # This is all that NVML says when a container's access is taken away.
        kind, advice = AccessError, f"{_CONTAINER} {advice}"
    elif code == _UNKNOWN:
        advice = f"If it goes on, the GPU may be failing or lost. {_RESET}"
    if code == _LIBRARY_NOT_FOUND:
        if os.environ.get("GPUPROBE_NVML_LIBRARY"):
            advice = "GPUPROBE_NVML_LIBRARY names the only library to try: correct it or unset it."
        return kind(f"{asked}: {text}\n{advice}", code)
    source = f" from {library}" if subject is None or kind is DriverNotLoadedError else ""
    return kind(f"{asked}: {text} (NVML error {code}{source}). {advice}", code)


def unknown_metric(name: object, known: tuple[str, ...], what: str = "metric") -> ValueError:
    """The error for a name that is not among those `known`, with the nearest that is."""
    import difflib

    nearest = difflib.get_close_matches(str(name)[:100].lower(), known, 1, cutoff=0.5)
    guess = f" Did you mean {nearest[0]!r:.80}?" if nearest else ""
    return ValueError(f"Unknown {what} {name!r:.100}.{guess} Choose from: {', '.join(known)}.")
