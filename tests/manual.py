"""The manual's examples, and what it says that they print."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = ROOT / "docs/recipes.md"


def examples(text, language):
    """Each block's code, and the text block right after it or else None."""
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return [found.groups() for found in re.finditer(pattern, text, re.S | re.M)]


# What the simulator does not fix: how long things took, what follows from that, and the host.
_VARYING = r"host: \S+ .iB of \S+ .iB|\d[\d.]* (?:[mu]?s|J|rows)\b|[0-9a-f]{8}-[0-9a-f-]{27}"


def words(output):
    """Its words and figures, without those and the spacing that change from run to run."""
    # A mean power is an energy over a time, and so can differ in its last digit. Rounding would
    # part 605 from 606, between which the first simulated GPU lies.
    rounded = re.sub(r"\d[\d.]*(?= W\b| / \d+ W)", lambda found: f"{float(found[0]) // 10}", output)
    return re.sub(_VARYING, "...", rounded).split()
