"""Turns the output of `nvidia-smi -q -x` into elements, each of which has its `line`."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from . import _limits
from ._dump_values import ELISION, damaged

ROOT = "nvidia_smi_log"


def is_xml_dump(text: str) -> bool:
    return bool(re.search(f"</?{ROOT}|</?gpu[ >]", text))


def read_xml(text: str) -> Element:
    """Of several logs, as `-l` prints, the first. What stands around it is of no effect."""
    _limits.check("GPUs", len(re.findall(r"<gpu[\s/>]", text)))
    _limits.check("processes", text.count("<process_info"))
    _limits.check(
        "elements", text.count("<") - text.count("</") + text.count("&") + text.count("=")
    )
    # Only the root element goes to the parser. That leaves out a pasted prompt, and the DOCTYPE
    # with it, so there is no DTD to fetch and no entity to expand.
    start = text.find(f"<{ROOT}")
    if start < 0:
        raise damaged(1, f"is in the middle of a dump: <{ROOT}> is cut off, or wrapped")
    end = text.find(f"</{ROOT}>", start)
    if end < 0:
        last = text.rstrip().count("\n") + 1
        raise damaged(last, f"ends it, so it is cut short or wrapped: there is no </{ROOT}>")
    lines_before = text.count("\n", 0, start)
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def begin(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {"line": str(lines_before + parser.CurrentLineNumber)})

    parser.StartElementHandler, parser.EndElementHandler = begin, builder.end
    parser.CharacterDataHandler = builder.data
    # A process's name is printed as it is.
    body = re.sub(r"&(?!#?\w+;)", "&amp;", text[start:end])
    try:
        parser.Parse(f"{body}</{ROOT}>", True)
    except expat.ExpatError as error:
        cause = f"is where its XML is broken: {expat.ErrorString(error.code)}"
        raise damaged(lines_before + error.lineno, cause) from None
    log = builder.close()
    _limits.check_nesting(log, iter)
    for element in log.iter():
        _check_text(element)
    return log


def _check_text(element: Element) -> None:
    """Neither fault keeps the XML from being well formed."""
    line, text = element.get("line"), element.text or ""
    if not len(element) and re.search(r"\w\W*\n\W*\w", text[:2000]):
        raise damaged(line, f"is wrapped inside <{element.tag:.80}>")
    if ELISION.search((text if len(element) else "") + (element.tail or "")):
        raise damaged(
            line, f"has <{element.tag:.80}>, in or after which '...' stands for lost lines"
        )
