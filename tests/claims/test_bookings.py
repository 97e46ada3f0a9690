"""Shared claims: how much is left to book."""

import asyncio
import os

import pytest
from claiming import attempt, folder, start  # noqa: F401
from support import GIB

import gpuprobe
from gpuprobe import aio, claim
from gpuprobe._claims.ledger import Ledger
from gpuprobe._claims.request import Request
from gpuprobe._claims.search import Search

single = pytest.mark.gpu_sim("single")


@single
class TestBookings:
    def has_room(self, gibibytes):
        """Exactly so much, of the 79.2 GiB."""
        spare = 0.5
        assert attempt(free=gibibytes * GIB, share=True) == [0]
        assert "left to book" in attempt(free=(gibibytes + spare) * GIB, share=True)
        return True

    def test_they_count_before_they_are_allocated(self):
        with claim(free="30GiB", share=True), claim(free="30GiB", share=True):
            assert self.has_room(19)
            assert "for 30.0 GiB" in attempt()
        with claim():
            assert "claimed by" in attempt(free="1B", share=True)

    def test_to_the_byte(self):
        free = gpuprobe.get_free_memory_bytes(0)
        with claim(free=free - 1, share=True):
            assert attempt(free="1B", share=True) == [0]
            assert "left to book" in attempt(free="2B", share=True)

    def test_allocated_memory_counts_once(self, gpu_sim):
        with claim(free="30GiB", share=True):
            gpu_sim.gpus[0].add_process(os.getpid(), "20GiB")
            assert self.has_room(49)
            gpu_sim.gpus[0].add_process(5000000, "10GiB")
            assert self.has_room(39)

    def test_a_childs_memory_is_its_parents(self, gpu_sim, start):  # noqa: F811
        with claim(free="30GiB", share=True):
            gpu_sim.gpus[0].add_process(start("input()").pid, "20GiB")
            assert self.has_room(49)

    def test_what_was_there_before_fills_no_booking(self, gpu_sim):
        gpu_sim.gpus[0].add_process(os.getpid(), "40GiB")  # A server's model.
        with claim(free="10GiB", share=True):
            assert self.has_room(29)

    def test_one_bookings_excess_does_not_fill_the_next(self, gpu_sim):
        with claim(free="5GiB", share=True):
            gpu_sim.gpus[0].add_process(os.getpid(), "30GiB")
            with claim(free="10GiB", share=True):
                assert self.has_room(39)

    @pytest.mark.parametrize("is_async", [False, True])
    def test_what_an_ended_booking_leaves_fills_no_other(self, gpu_sim, is_async):
        async def allocate():
            async with aio.claim(free="30GiB", share=True):
                gpu_sim.gpus[0].add_process(os.getpid(), "30GiB")

        with claim(free="30GiB", share=True):
            if is_async:
                asyncio.run(allocate())
            else:
                with claim(free="30GiB", share=True):
                    gpu_sim.gpus[0].add_process(os.getpid(), "30GiB")
            assert self.has_room(19)

    def test_a_booking_that_leaves_nothing_costs_no_room(self, gpu_sim):
        with claim(free="30GiB", share=True):
            gpu_sim.gpus[0].add_process(os.getpid(), "20GiB")
            assert attempt(free="10GiB", share=True) == [0]
            assert self.has_room(49)

    def test_memory_of_unknown_size_counts_twice(self, gpu_sim):
        with claim(free="30GiB", share=True):
            gpu_sim.gpus[0].memory_used = "20GiB"
            gpu_sim.gpus[0].add_process(os.getpid(), None)
            assert self.has_room(29)

    @pytest.mark.parametrize("allocates", [True, False])
    def test_memory_that_moves_while_the_driver_is_read(self, gpu_sim, allocates):
        card = gpu_sim.gpus[0]
        with claim(free="50GiB", share=True):
            for moment in range(8):
                card.clear_processes()
                card.add_process(os.getpid(), 1 if allocates else "50GiB")
                card.add_process(5000000, "10GiB")
                ledger = Ledger()
                request = Request(1, "25GiB", share=True, timeout=0)
                steps = Search(request, ledger)
                # The first look is let through, so that all rests on the second.
                steps._is_overtaken = lambda gpu: False
                steps._choosing = lambda places, is_last, steps=steps: self.choosing_blindly(steps)
                with pytest.raises(AssertionError, match="refused"):
                    for step, (batch, _) in enumerate(steps.taking(True, None)):
                        assert batch, "refused"
                        batch.wait(60)
                        if step == moment:
                            card.clear_processes()
                            card.add_process(os.getpid(), "50GiB" if allocates else 1)
                            card.add_process(5000000, "10GiB")
                ledger.close()

    def choosing_blindly(self, search):
        yield from ()
        return [*search._candidates.places]
