"""A claim, as the `async with` block of a task."""

from __future__ import annotations

from .._devices.device import Device
from .._waiting import Deadline
from .._waiting.loop import run_on_loop
from .joint_ledger import JointLedger
from .ledger import Ledger
from .request import IN_USE, Request
from .search import Search
from .turns import Peers, peers_of


class AsyncClaim:
    """What `gpuprobe.aio.claim` returns."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._peers: Peers | None = None  # While it is in use.
        self._ledger: Ledger | None = None
        self._gpus: list[Device] = []

    async def __aenter__(self) -> list[Device]:
        if self._peers:
            raise RuntimeError(IN_USE)
        self._peers = peers_of(self._request)
        try:
            self._gpus = await self._take(self._peers)
            return list(self._gpus)
        except BaseException:
            self._end()
            raise

    async def __aexit__(self, *exception: object) -> None:
        try:
            if self._peers and (found := self._search.shared_with_siblings(self._gpus)):
                try:
                    async with self._peers.endings.turn(Deadline(0)):
                        await run_on_loop(self._search.listing_processes(found))
                finally:
                    self._search.leave_behind(found)
        finally:
            self._end()

    def __repr__(self) -> str:
        return f"<gpuprobe.aio.claim {self._request.describe(self._gpus)}>"

    async def _take(self, peers: Peers) -> list[Device]:
        request, deadline = self._request, Deadline(self._request.timeout)
        async with peers.looks.turn(deadline):  # It opens no descriptor before its turn.
            ledger = self._ledger = JointLedger() if request.is_shared else Ledger()
            self._search = Search(request, ledger, deadline)
            likely = (
                peers.roomiest(deadline.began) if request.is_shared and request.count == 1 else None
            )
            gpus = await run_on_loop(self._search.starting(may_block=False, likely=likely))
            peers.note_rooms(self._search.rooms_after(gpus))
        gpus = gpus or await self._wait(peers, ledger, deadline)
        if request.is_shared:
            ledger.close_folder()
        return gpus

    async def _wait(self, peers: Peers, ledger: Ledger, deadline: Deadline) -> list[Device]:
        search, gpus = self._search, list[Device]()
        with peers.waiting(self._request) as number:
            while not gpus:
                if number in peers.lookers():
                    await peers.sleep(number, search.stand_in_line())
                else:
                    ledger.close_folder()
                    await peers.sleep(number, deadline.left())
                if not deadline.left():
                    async with peers.looks.turn(deadline):  # All may time out at one moment.
                        gpus = await run_on_loop(search.looking_again(may_block=False))
                elif number in peers.lookers():
                    gpus = await run_on_loop(search.looking_again(may_block=False))
        return gpus

    def _end(self) -> None:
        ledger, self._ledger, self._peers, self._gpus = self._ledger, None, None, []
        if ledger:
            ledger.close()
