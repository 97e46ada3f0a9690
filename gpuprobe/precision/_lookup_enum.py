"""Enums that a config file can name in any usual way."""

from __future__ import annotations

import enum
import re

_SYNONYMS = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "float32": "fp32",
    "float": "fp32",
    "none": "nomixedprecision",
}


def _plain(name: str) -> str:
    word = re.sub(r"[-_\s]", "", name.lower().removeprefix("torch."))
    return _SYNONYMS.get(word, word)


def spelling_of(value: object) -> str:
    return value.name if isinstance(value, enum.Enum) else str(value)


class LookupEnum(enum.Enum):
    """Calling it finds a member by its value, or by its name in any case or spelling."""

    @classmethod
    def _missing_(cls, value: object) -> LookupEnum:
        if isinstance(value, str) and value in cls.__members__:
            return cls[value]
        for name, member in cls.__members__.items():
            if value is not None and _plain(name) == _plain(spelling_of(value)):
                return member
        choices = ", ".join(member.name for member in cls)
        raise ValueError(f"{value!r:.80} is not a {cls.__name__}. Choose from: {choices}.")
