"""The encodings in which users' files come."""

import math

from charset_normalizer import from_bytes

# PowerShell redirects as UTF-16, and cmd.exe and Excel write in the system's code page.
# Any bytes are Latin-1, so with no limit on how odd the text may look there is always a match.
_USUAL = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]


def encoding_of(start: bytes) -> str:
    """That of a file which starts so. A byte order mark may remain in the decoded text."""
    whole_lines = start[: (start.rfind(b"\n") + 1) // 2 * 2] or start  # No character is cut.
    return from_bytes(whole_lines, cp_isolation=_USUAL, threshold=math.inf)[0].encoding
