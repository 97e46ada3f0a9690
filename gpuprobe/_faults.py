"""What a status says about a device, the most serious last. csrc/nvml/status.hpp decides."""

from ._core import fault_of, is_lacking

__all__ = [
    "ABSENT",
    "FAILED",
    "HOSTS",
    "LOST",
    "REFUSED",
    "UNANSWERED",
    "UNTRUE",
    "fault_of",
    "is_lacking",
]

ABSENT, REFUSED, UNTRUE, FAILED, UNANSWERED, LOST, HOSTS = range(1, 8)
