"""Taking credentials out of text that goes into a file."""

from __future__ import annotations

import itertools
import os
import re
import sys

HIDDEN = "***"
_LONGEST = 4000  # Characters. Some of the patterns take more than linear time.
_SHORTEST_SECRET = 6  # A shorter value would be found in innocent words too.

_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|cookie|signature|authorization"
    r"|(?<![a-z])(?:auth|pat)|_pass|_pwd|(?:api|access|private|license|account|[_-])key)"
)
_WORD_END = r"(?![\w/]|\.\w)"  # Not a folder's or a file's name.
# Whatever follows the first of these is hidden, since nothing tells where a credential ends.
_CUES = (
    r"(?i)(?:passw(?:or)?d|pwd|passphrase|secret|credential|cookie|authorization|bearer|session_?id"
    rf"|(?:api|access|private|license)[ _-]?key)\w*{_WORD_END}"
    rf"""|(?<![\w-])(?:--?[\w-]*{_NAME}|--user|-[up]|login)(?=["',]* )"""
    r"""|(?<![a-z])(?:pass|sig)(?=["']? ?[=:])|hooks\.slack\.com|/webhooks(?=/)""",
    # Models have tokens and keys too, so the plain words after these stay.
    rf"(?i)(?:{_NAME}|key)(?![(-]){_WORD_END}(?-i:[.,]? [A-Z]?[a-z]{{1,14}}(?=[.,:]?(?: |$)))*",
)
_OF_URLS = (
    r"(://)\S+(?=@)",  # To the last @, since a password can hold one.
    r"""(?<![\w./-])([\w.%-]+:)[^\s/'"]+(?=@[\w.-]+)""",  # The same with no scheme.
    r"""(://[^\s?#'"]*\?)[^\s'"]+""",  # A query, such as that of a signed link.
    r"""(/[^\s?#'"/]*[?#])[^\s'"=]*=[^\s'"]*""",  # The same with no scheme, or a fragment.
)
# As subprocess's errors quote one: its first word, and the rest.
_COMMAND = (
    r"""(?s)\bCommand '[\[(]?(?:\w+Path\()?["']?([^\s'",=]*)(=?)"""
    r".*?(?=' (?:returned|timed|died) |$)"
)
_OF_MESSAGES = (
    r"(?i)(\bbasic )[\w.~+/=-]{8,}",
    r"""(?<![\w./-])(\w+/)[^\s/'"]+(?=@)""",  # Oracle's user/password@host.
    r"(?<![\w/+.-])()(?=(?:[a-z\d/+]*[A-Z]){8})[a-zA-Z\d/+]{40}(?![\w/+])",  # AWS's secret key.
    r"\b(hf_|sk-|gh[oprsu]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ)[\w.-]{12,}",
    r"(?<![^\W_])()(?=(?:[a-zA-Z]*\d){3})(?=\d*[a-zA-Z])[a-zA-Z\d]{24,}",  # It looks random.
)


def without_url_secrets(text: str) -> str:
    """For text that the user has chosen to record."""
    return _hide(_OF_URLS, text) if "@" in text or "=" in text or "?" in text else text


def without_secrets(text: str) -> str:
    """For text that may quote anything, such as an exception's. It is cut to one line."""
    for value in sorted(_own_secrets(), key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    text = " ".join(text.split())
    if len(text) > _LONGEST:  # With its last word, which the patterns could not tell in part.
        text = text[:_LONGEST].rpartition(" ")[0]
    text = re.sub(_COMMAND, rf"Command '\1\2 {HIDDEN}", text)
    text = _hide(_OF_MESSAGES, without_url_secrets(text))
    end = min((cue.end() for each in _CUES if (cue := re.search(each, text))), default=len(text))
    return f"{text[:end]} {HIDDEN}" if text[end:].strip("'\".)]") else text


def is_secret(name: str) -> bool:
    """Whether a variable or an option of that name holds a credential."""
    return bool(re.search(f"(?i){_NAME}$", name[-40:]))


def _hide(patterns: tuple[str, ...], text: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, rf"\1{HIDDEN}", text)
    return text


def _own_secrets() -> set[str]:
    """The values of this process's variables and options whose names say that they are secret."""
    words = [part for word in sys.argv[1:] for part in word.split("=", 1)]
    named = [*os.environ.items(), *itertools.pairwise(words)]
    return {value for name, value in named if len(value) >= _SHORTEST_SECRET and is_secret(name)}
