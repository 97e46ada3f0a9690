"""Completes a metric's name in an argument, which IPython cannot learn from its type."""

from __future__ import annotations

import re

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)

from ._catalog import CATALOG

# An open string that is the first argument of these, or follows `metrics=`, alone or in a list.
_TYPED_SO_FAR = re.compile(
    r"""
    \b(?: (?:read|latest|value|mean|peak|change|snapshot|Sampler) \( | metrics? \s* = )
    \s* (?: [\[(] \s* (?: ["']\w+["'] \s*,\s* )* )?
    ["'](\w*)$
    """,
    re.VERBOSE,
)


@context_matcher()  # type: ignore[untyped-decorator]
def match_metrics(context: CompletionContext) -> SimpleMatcherResult:
    typed = _TYPED_SO_FAR.search(context.text_until_cursor)
    names = [name for name in CATALOG if typed and name.startswith(typed[1])]
    completions = [SimpleCompletion(name, type="metric") for name in names]
    return {"completions": completions, "suppress": bool(names)}  # Or files are offered too.
