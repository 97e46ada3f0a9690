"""Many claims at once on an asyncio loop."""

import asyncio
import itertools
import os
import time
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from claiming import attempt, claims_on, folder, in_line, open_descriptors, start  # noqa: F401
from support import GIB, python

import gpuprobe
from gpuprobe import aio, sim
from gpuprobe._claims.range_locks import RangeLocks
from gpuprobe._claims.search import Search

# ruff: noqa: F811
pytestmark = pytest.mark.gpu_sim("single")


def booking(gibibytes, timeout=60):
    return aio.claim(free=gibibytes * GIB, share=True, timeout=timeout)


async def hold(claim):
    async with claim:
        await asyncio.Event().wait()


async def until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        await asyncio.sleep(0.002)


async def cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)


async def burst(count, once_all_are_in=lambda: None):
    all_in, arrivals = asyncio.Event(), itertools.count(1)

    async def serve():
        async with booking(1 / 128) as (gpu,):
            if next(arrivals) == count:
                all_in.set()
                once_all_are_in()
            await all_in.wait()
        return gpu

    return await asyncio.gather(*(serve() for _ in range(count)))


def booked():
    return [each.booked / GIB for each in claims_on()]


def assert_room(gibibytes):
    assert f"{gibibytes}.2 GiB is left to book" in attempt(free="79GiB", share=True)


@pytest.fixture
def calls(monkeypatch):
    """Counts the lock calls, and the first looks that have ended."""
    counts, control, rooms_after = Counter(), RangeLocks._control, Search.rooms_after
    monkeypatch.setattr(RangeLocks, "_control", lambda *a: counts.update(["lock"]) or control(*a))
    monkeypatch.setattr(
        Search, "rooms_after", lambda *a: counts.update(["look"]) or rooms_after(*a)
    )
    return counts


class TestWork:
    def test_lock_calls_grow_in_step(self, calls):
        asyncio.run(burst(20))
        few = calls.pop("lock")
        asyncio.run(burst(200))
        assert calls["lock"] < 12 * few

    def test_the_loop_runs_between_claims_and_between_endings(self, calls):
        async def main():
            task, most = asyncio.create_task(burst(100)), 0
            while not task.done():
                await asyncio.sleep(0)
                most = max(most, calls.pop("lock", 0))
            await task
            return most

        assert 0 < asyncio.run(main()) < 100

    def test_they_have_one_record_and_one_descriptor(self, folder):
        def check():
            assert booked() == [1]
            assert open_descriptors()[str(folder)] == 1

        asyncio.run(burst(128, check))
        assert not claims_on() and not open_descriptors()[str(folder)]

    @pytest.mark.gpu_sim(sim.Node(["H100"] * 4))
    def test_they_spread_over_the_gpus_without_each_reading_all(self, gpu_sim, monkeypatch):
        monkeypatch.setattr("gpuprobe._claims.turns._COMPARE_EVERY", 600)
        assert [*Counter(asyncio.run(burst(100))).values()] == [25] * 4
        assert 100 < gpu_sim.calls("nvmlDeviceGetComputeRunningProcesses") < 4 * 100


class TestWaiting:
    def test_two_look_and_cancelling_leaves_nothing(self, calls, folder):
        async def main():
            tasks = [asyncio.create_task(hold(booking(50 - n / 100))) for n in range(100)]
            await until(lambda: calls["look"] == 100)
            await asyncio.sleep(0)
            assert open_descriptors()[str(folder)] == 3  # With the holder's.
            await cancel(tasks[:2])
            await until(lambda: claims_on() and in_line())
            await cancel(tasks[2:])

        asyncio.run(main())
        assert not (claims_on() or in_line() or open_descriptors()[str(folder)])

    def test_they_are_served_in_order(self, calls):
        served = []

        async def serve(number):
            async with booking(50):
                served.append(number)
                await until(lambda: calls["look"] == 20)

        async def main():
            await asyncio.gather(*map(serve, range(20)))

        asyncio.run(main())
        assert served == [*range(20)]

    def test_a_holders_small_one_passes_those_who_wait_for_the_holder(self, gpu_sim, calls):
        async def main():
            async with booking(50):
                gpu_sim.gpus[0].add_process(5000000, "25GiB")
                large = [asyncio.create_task(hold(booking(50))) for _ in range(3)]
                small = asyncio.create_task(hold(booking(10, timeout=None)))
                await until(lambda: calls["look"] == 5)
                gpu_sim.gpus[0].clear_processes()
                await until(lambda: booked() == [60])
                await cancel([*large, small])

        asyncio.run(main())

    def test_each_has_its_own_timeout_and_error(self):
        async def main():
            async with booking(50):
                first = asyncio.create_task(hold(booking(50, timeout=None)))
                claims = booking(50, 0), booking(50, 0.2), booking(90, None)
                errors = await asyncio.gather(*map(hold, claims), return_exceptions=True)
                await cancel([first])
            return map(str, errors)

        at_once, later, never = asyncio.run(main())
        assert "within 0 s" in at_once and "within 0.2 s" in later and "for 50.0 GiB" in later
        assert "never be met" in never

    def test_a_hung_driver_defeats_no_timeout(self, gpu_sim):
        async def main():
            endless = asyncio.create_task(hold(booking(1, timeout=None)))
            await asyncio.sleep(0)
            with pytest.raises(gpuprobe.WaitTimeoutError, match="not answering"):
                await hold(booking(1, timeout=0.1))
            await cancel([endless])

        gpu_sim.hang("nvmlDeviceGetCount")
        asyncio.run(main())

    def test_cancelling_at_any_step_leaves_the_others_sound(self):
        async def serve():
            async with booking(1):
                pass

        async def main():
            async with booking(10):
                for steps in range(60):
                    tasks = [asyncio.create_task(serve()) for _ in range(3)]
                    for _ in range(steps):
                        await asyncio.sleep(0)
                    tasks[0].cancel(), tasks[1].cancel()
                    await asyncio.wait(tasks)
                    assert tasks[2].result() is None and booked() == [10]

        asyncio.run(main())


class TestJointRecord:
    def test_bursts_of_several_processes_never_overbook(self, start):
        code = """
            import asyncio, contextlib, gpuprobe.aio
            async def main():
                stack = contextlib.AsyncExitStack()
                claims = [gpuprobe.aio.claim(free="1GiB", share=True, timeout=2) for _ in range(60)]
                input("ready\\n")
                got = await asyncio.gather(
                    *map(stack.enter_async_context, claims), return_exceptions=True
                )
                input(f"{sum(isinstance(each, list) for each in got)}\\n")
            asyncio.run(main())
        """
        servers = [start(code) for _ in range(3)]
        assert all(server.stdout.readline() for server in servers)
        for server in servers:
            print(file=server.stdin, flush=True)
        assert 60 <= sum(int(server.stdout.readline()) for server in servers) == sum(booked()) <= 79

    def test_what_was_there_before_fills_no_part(self, gpu_sim):
        async def main():
            async with booking(5):
                gpu_sim.gpus[0].add_process(os.getpid(), "30GiB")
                async with booking(10):
                    assert_room(39)

        asyncio.run(main())

    def test_a_part_that_leaves_nothing_costs_no_room(self, gpu_sim):
        async def main():
            async with booking(30):
                gpu_sim.gpus[0].add_process(os.getpid(), "20GiB")
                async with booking(10):
                    assert_room(39)
                assert_room(49)

        asyncio.run(main())

    @pytest.mark.parametrize("is_cancelled", [False, True])
    def test_what_a_part_leaves_fills_no_other_until_it_is_freed(self, gpu_sim, is_cancelled):
        card = gpu_sim.gpus[0]

        async def allocate():
            async with booking(30):
                card.add_process(os.getpid(), "30GiB")
                if is_cancelled:  # It strikes while the booking ends.
                    asyncio.current_task().cancel()

        async def main():
            async with booking(30), AsyncExitStack() as stack:
                await asyncio.wait([asyncio.create_task(allocate())])
                assert_room(19)
                card.clear_processes()
                await stack.enter_async_context(booking(10))
                card.add_process(os.getpid(), "10GiB")
                assert_room(39)

        asyncio.run(main())

    def test_a_forked_child_books_for_itself_and_leaves_its_parents_alone(self):
        said = python("""
            import asyncio, os, gpuprobe.aio
            from gpuprobe._claims.report import holders
            from gpuprobe._devices.inventory import inventory
            def show():
                (found,) = holders(inventory()).values()
                print(sorted(each.booked for each in found), end=" ", flush=True)
            async def book(size, work):
                async with gpuprobe.aio.claim(free=size, share=True, timeout=60):
                    work()
            parents = gpuprobe.aio.claim(free="1B", share=True)
            asyncio.run(parents.__aenter__())
            if not os.fork():
                asyncio.run(book("2B", show))
                asyncio.run(parents.__aexit__())
                os._exit(0)
            assert os.wait()[1] == 0
            show()
        """)
        assert said.strip() == "[1, 2] [1]"
