"""Claims on GPUs, which hold against every other claim on the host, with no daemon.

board.py is the kernel's locks. ledger.py keeps holds and waiters there, by notices.py and line.py.
gauge.py asks the driver, search.py decides and waits, and block.py is the `with` block.
"""

from .block import AsyncClaim, Claim, claim
from .report import Holder, holders
from .request import Request

__all__ = ["AsyncClaim", "Claim", "Holder", "Request", "claim", "holders"]
