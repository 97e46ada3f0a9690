"""The manual's examples, and what it says that they print."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = ROOT / "docs/recipes.md"


def examples(text, language):
    """Each block's code, and the text block right after it or else None."""
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return [found.groups() for found in re.finditer(pattern, text, re.S | re.M)]


def shape(output):
    """Its words, without the numbers and the spacing that change from run to run."""
    return re.sub(r"\d+(\.\d+)?", "#", re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "...", output)).split()
