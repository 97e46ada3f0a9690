"""Reads CUDA_VISIBLE_DEVICES as CUDA does. Pure: no driver and no environment is consulted."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing typing would double the time of `import gpuprobe`.
if TYPE_CHECKING:
    from collections.abc import Sequence

__all__ = ["Entry", "Gpu", "Slice", "Translation", "names_uuids", "translate"]

_UUID_PREFIXES = ("GPU-", "MIG-")
_ORDERS = ("PCI_BUS_ID", "FASTEST_FIRST")
_FIRST_DRIVER_WITH_MANY_SLICES = 570


class _Record:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class Slice(_Record):
    """A MIG slice, in slot `slot` of its GPU."""

    def __init__(self, slot: int, uuid: str, gpu_instance: int, compute_instance: int) -> None:
        self.slot = slot
        self.uuid = uuid
        self.gpu_instance = gpu_instance
        self.compute_instance = compute_instance


class Gpu(_Record):
    """A GPU. `uuid` is empty where it cannot be read; `slices` is None outside MIG mode."""

    def __init__(self, index: int, uuid: str, slices: Sequence[Slice] | None = None) -> None:
        self.index = index
        self.uuid = uuid
        self.slices = slices


class Entry(_Record):
    """One item of the variable, and how it was read. `device` is None where it selects nothing."""

    def __init__(
        self, text: str, verdict: str, device: int | tuple[int, int] | str | None = None
    ) -> None:
        self.text = text
        self.verdict = verdict
        self.device = device


class Translation(_Record):
    """`devices` is in CUDA's order. `problem` says why any that were asked for are missing.

    A device is an NVML index, an (index, MIG slot) pair, or the text of a UUID entry that can
    only mean one of the GPUs whose UUID cannot be read.
    """

    def __init__(self) -> None:
        self.devices: list[int | tuple[int, int] | str] = []
        self.entries: list[Entry] = []
        self.problem: str | None = None


class _Choice:
    """What an entry selects: a GPU, one slice of it, or only the entry's own text."""

    def __init__(self, gpu: Gpu | None, part: Slice | None = None, text: str = "") -> None:
        self.gpu = gpu
        self.part = part
        self.key: int | tuple[int, int] | str = text
        if gpu:
            self.key = (gpu.index, part.slot) if part else gpu.index

    def __str__(self) -> str:
        if not self.gpu:
            return "a GPU that does not answer"
        whole = f"NVML GPU {self.gpu.index}"
        return f"MIG slice {self.part.slot} of {whole}" if self.part else whole


class _InvalidEntry(Exception):
    pass


def names_uuids(value: str | None) -> bool:
    """Whether a list is of UUIDs. Its first entry decides for all.

    Args:
        value: That of CUDA_VISIBLE_DEVICES, or None for unset.
    """
    return value is not None and value.startswith(_UUID_PREFIXES)


def translate(
    value: str | None, gpus: Sequence[Gpu], driver_major: int, *, order: str | None = None
) -> Translation:
    """Work out which devices CUDA shows. It asks no driver.

    Args:
        value: That of CUDA_VISIBLE_DEVICES, or None for unset.
        gpus: The machine's, in the order that CUDA counts them.
        driver_major: Such as 580. It decides how many MIG slices CUDA shows.
        order: That of CUDA_DEVICE_ORDER. It matters here only if it is wrong.

    Returns:
        The devices. A wrong value raises nothing, and is explained in `.problem`.
    """
    result = Translation()
    if order is not None and order not in _ORDERS:
        result.problem = (
            f"CUDA refuses to start while CUDA_DEVICE_ORDER is {shorten(order)}. Set it to "
            f"{' or '.join(_ORDERS)}, or unset it"
        )
        return result
    chosen = [_Choice(gpu) for gpu in gpus] if value is None else _choose(value, gpus, result)
    shown = _apply_mig_rules(chosen, driver_major)
    result.devices = [choice.key for choice in shown]

    on_show = {choice.gpu for choice in shown}
    hidden = [
        c for c in chosen if (c.key not in result.devices if c.part else c.gpu not in on_show)
    ]
    if hidden and not result.problem:
        many = driver_major >= _FIRST_DRIVER_WITH_MANY_SLICES
        limit = "one slice per GPU instance" if many else "one slice only (before driver 570)"
        result.problem = (
            f"MIG hides {', '.join(map(str, hidden))}: CUDA shows {limit}, no whole GPU beside a "
            "slice, and nothing of a MIG GPU that has no slices"
        )
    return result


def shorten(text: str) -> str:
    """The text in quotes, cut to a length that suits a message."""
    return repr(text) if len(text) <= 400 else f"{text[:400]!r:.80}..."


def _choose(value: str, gpus: Sequence[Gpu], result: Translation) -> list[_Choice]:
    texts = value.removesuffix(",").split(",") if value else []
    chosen: list[_Choice] = []
    for position, text in enumerate(texts, start=1):
        try:
            choice = _by_uuid(text, gpus, chosen) if names_uuids(value) else _by_index(text, gpus)
        except _InvalidEntry as invalid:
            verdict = f"{invalid}, so CUDA drops it and all after it"
        else:
            if all(choice.key != earlier.key for earlier in chosen):
                chosen.append(choice)
                result.entries.append(Entry(text, str(choice), choice.key))
                continue
            verdict = f"names {choice} a second time, so CUDA shows no device at all"
            chosen = []
            result.entries = [Entry(entry.text, entry.verdict) for entry in result.entries]
        result.entries.append(Entry(text, verdict))
        result.entries += [Entry(rest, "ignored") for rest in texts[position:]]
        result.problem = f"entry {position} ({shorten(text)}) {verdict}"
        break
    return chosen


def _by_index(text: str, gpus: Sequence[Gpu]) -> _Choice:
    """Reads a number as CUDA does: after any spaces, up to the first non-digit, into 32 bits."""
    signed = text.lstrip(" \t\n\v\f\r")
    unsigned = signed[1:] if signed.startswith(("+", "-")) else signed
    digits = unsigned[: len(unsigned) - len(unsigned.lstrip("0123456789"))]
    if not digits:
        is_uuid = signed.startswith(_UUID_PREFIXES)
        raise _InvalidEntry("is a UUID in a list of indices" if is_uuid else "is not an index")
    number = int(digits.lstrip("0")[:21] or "0")  # More digits than that overflow anyway.
    is_negative = signed.startswith("-")
    index = -1 if number >= 2**64 else -number if is_negative else number
    index %= 2**32
    if index >= len(gpus) and is_negative:
        raise _InvalidEntry("is negative")
    if index >= len(gpus):
        raise _InvalidEntry(f"is out of range (this machine's GPU count is {len(gpus)})")
    return _Choice(gpus[index])


def _by_uuid(text: str, gpus: Sequence[Gpu], chosen: list[_Choice]) -> _Choice:
    if not text.startswith(_UUID_PREFIXES):
        raise _InvalidEntry("does not start with GPU- or MIG- in a list of UUIDs")
    if not (start := _digits(text)):
        raise _InvalidEntry("has nothing after its prefix")
    # A whole GPU answers to either prefix.
    matches = [_Choice(gpu) for gpu in gpus if _digits(gpu.uuid).startswith(start)]
    matches += [
        _Choice(gpu, part)
        for gpu in gpus
        for part in gpu.slices or ()
        if (text.startswith("MIG-") and _digits(part.uuid).startswith(start))
        or text == f"MIG-{gpu.uuid}/{part.gpu_instance}/{part.compute_instance}"
    ]
    if len(matches) > 1:
        raise _InvalidEntry(f"matches {len(matches)} devices")
    if matches:
        return matches[0]
    # A lost GPU keeps its place in the list, so that the ones after it keep theirs.
    if sum(not gpu.uuid for gpu in gpus) > sum(choice.gpu is None for choice in chosen):
        return _Choice(None, text=text)
    raise _InvalidEntry("matches no device")


def _digits(uuid: str) -> str:
    """CUDA takes no notice of case or of dashes, nor of what follows the last digit."""
    return uuid[4:].replace("-", "").lower()[:32]


def _apply_mig_rules(chosen: list[_Choice], driver_major: int) -> list[_Choice]:
    whole = []
    by_instance: dict[tuple[int, int], _Choice] = {}
    for choice in chosen:
        gpu = choice.gpu
        if gpu is None or gpu.slices is None:
            whole.append(choice)
            continue
        for part in [choice.part] if choice.part else gpu.slices:
            by_instance.setdefault((gpu.index, part.gpu_instance), _Choice(gpu, part))
    slices = list(by_instance.values())
    return (slices if driver_major >= _FIRST_DRIVER_WITH_MANY_SLICES else slices[:1]) or whole
