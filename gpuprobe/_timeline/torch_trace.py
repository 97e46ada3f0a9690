"""Reading a trace of torch.profiler's, which writes names and values without escaping them."""

from __future__ import annotations

import json
import re

from .reading import Json

# By line, a text up to the last quote that is followed by the next field or the line's end.
_NAME = re.compile(r'("name": ")((?s:.)*?)(",\s*"(?:pid|ph|ts|tid|cat|s|id)": |"\s*\})')
_STRING = r'"(?:[^"\\]|\\.)*"'
# Outside the texts: a comma too many, a value that is missing, and a bare word.
_BETWEEN = re.compile(
    rf"(?s){_STRING}|,(?=\s*[\]}},])|(:)\s*(?=[,}}])|(?<![\w.])(-?(?:nan|inf)|N/A)\b"
)
_FIELD = re.compile(r'(": ")([^\n]*?)("(?=, ?"[^"\n]*": ?|,?[ \t]*$|\s*\}+,?[ \t]*$))', re.M)


def parse_torch_trace(text: str) -> Json | list[Json]:
    """Raises ValueError if it cannot be mended, as when it was cut."""
    for mend in (str, _mend_names, _mend_punctuation, _mend_other_texts):
        text = mend(text)
        try:
            trace: Json | list[Json] = json.loads(text, strict=False, parse_constant=str)
        except ValueError as error:
            failure = error
        else:
            return trace
    raise failure


def _escaped(field: re.Match[str]) -> str:
    try:
        json.loads(f'"{field[2]}"', strict=False)
    except ValueError:
        return field[1] + json.dumps(field[2])[1:-1] + field[3]
    return field[0]


def _mend_names(text: str) -> str:
    return _NAME.sub(_escaped, text)


def _mend_other_texts(text: str) -> str:
    return _FIELD.sub(_escaped, text)


def _mend_punctuation(text: str) -> str:
    def mended(part: re.Match[str]) -> str:
        if part[0].startswith('"'):
            return part[0]
        return ": null" if part[1] else json.dumps(part[2]) if part[2] else ""

    return _BETWEEN.sub(mended, text)
