"""What to do about each Xid, by the immediate action in NVIDIA's catalogue of them."""

from typing import Literal

Action = Literal["none", "restart_job", "reset_gpu", "reboot", "investigate"]

# Any other is to be investigated: it has a procedure of its own, or is newer than this table.
_XIDS: dict[Action, str] = {
    "restart_job": "8 11 13 25 31 32 39-41 60 68-72 75-77 80 82-86 88 89 94 96-105 126-135 139",
    "none": "14 37 38 43 44 63 66 67 92 93 106-108 121 137 141 152 153 157 160 161",
    "reset_gpu": "46 62 64 95 109 110 119 120 136 140 143 155 156 158",
    "reboot": "79 151",
}

ADVICE: dict[Action, str] = {
    "restart_job": "Restart the job.",
    "none": "Nothing needs doing.",
    "reset_gpu": "End its jobs, and reset the GPU.",
    "reboot": "Reboot the node.",
    "investigate": "Look it up in NVIDIA's Xid catalogue.",
}


def action_for(xid: int) -> Action:
    for action, spans in _XIDS.items():
        for span in spans.split():
            first, _, last = span.partition("-")
            if int(first) <= xid <= int(last or first):
                return action
    return "investigate"


def is_grave(xid: int) -> bool:
    """Whether the GPU is unfit until it is reset. DCGM also counts a double-bit or NVLink error."""
    return xid in (48, 74) or action_for(xid) in ("reset_gpu", "reboot")
