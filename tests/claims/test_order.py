"""The order in which waiting claims are served."""

import os
import signal
from contextlib import ExitStack

import pytest
from claiming import (  # noqa: F401
    HOLD,
    attempt,
    claims_on,
    folder,
    in_line,
    in_thread,
    start,
    wait_for_line,
)
from support import wait_until

from gpuprobe import claim, sim
from gpuprobe._claims.ledger import Ledger

single = pytest.mark.gpu_sim("single")
pair = pytest.mark.gpu_sim(sim.Node(["H100", "H100"]))


class TestOrder:
    @single
    def test_first_come_first_served(self):
        with ExitStack() as stack:
            with claim():
                waiters = []
                for number in range(1, 6):
                    waiters.append(stack.enter_context(in_thread()))
                    wait_for_line(number)
            for waiter in waiters:
                assert waiter.outcome() == [0]
                waiter.release()

    @pair
    def test_a_large_claim_is_not_starved(self, start):  # noqa: F811
        holder = start(HOLD.format("devices=0"))
        assert holder.stdout.readline()
        with in_thread(2) as large:
            wait_for_line(1, 1)
            assert "an earlier claim waits" in attempt()
            assert "an earlier claim waits" in attempt(free="1B", share=True)
            holder.kill()
            assert large.outcome() == [0, 1]
            assert in_line() == 0

    @single
    def test_nor_is_a_large_booking(self, start):  # noqa: F811
        holder = start(HOLD.format("free='20GiB', share=True"))
        assert holder.stdout.readline()
        with in_thread(free="70GiB", share=True) as large:
            wait_for_line(1)
            assert "an earlier claim waits" in attempt(free="1B", share=True)
            holder.kill()
            assert large.outcome() == [0]

    @pair
    def test_a_claim_that_waits_for_a_stranger_keeps_no_gpu_idle(self, gpu_sim):
        gpu_sim.gpus[0].add_process(5000000, "1GiB")
        with in_thread(2) as large:
            wait_until(lambda: gpu_sim.calls("nvmlDeviceGetComputeRunningProcesses") > 6)
            assert attempt() == [1]
            gpu_sim.gpus[0].clear_processes()
            assert large.outcome() == [0, 1]

    @pair
    def test_a_holder_that_claims_more_is_not_behind_those_who_wait_for_it(self):
        with ExitStack() as stack:
            with claim(devices=0):
                large = stack.enter_context(in_thread(2))
                wait_for_line(1, 1)
                with claim(timeout=0) as (second,):
                    assert second.nvml_index == 1
            assert large.outcome() == [0, 1]

    @pair
    @pytest.mark.parametrize("wanted", [{"devices": 0}, {}])
    def test_a_holders_parent_keeps_its_turn(self, start, wanted):  # noqa: F811
        holders = [start(HOLD.format(f"free='10GiB', share=True, devices={n}")) for n in (0, 1)]
        assert all(holder.stdout.readline() for holder in holders)
        with in_thread(**wanted) as waiter:
            wait_for_line(1)
            with pytest.raises(TimeoutError, match="an earlier claim waits"):
                claim(free="10GiB", share=True, devices=0, timeout=0).__enter__()
            holders[0].kill()
            assert waiter.outcome() == [0]

    @single
    def test_a_bookers_thread_and_subprocess_pass_a_claim_for_the_whole_gpu(self, start):  # noqa: F811
        with claim(free="1B", share=True):
            whole = start(HOLD.format(""))
            wait_for_line(1)
            assert attempt(free="1B", share=True) == [0]
            child = start(HOLD.format("free='1B', share=True, timeout=0"))
            assert child.communicate("")[0].startswith("GPU-")
        assert whole.stdout.readline().startswith("GPU-")

    @single
    def test_a_booking_inside_another_passes_those_who_wait_for_that(self):
        with ExitStack() as stack, claim(free="1B", share=True):
            stack.enter_context(in_thread()).done.set()
            wait_for_line(1)
            with claim(free="1B", share=True, timeout=0):
                assert len(claims_on()) == 2

    def test_a_holders_threads_and_commands_pass_all_who_wait_for_it(self, gpu_sim, start):  # noqa: F811
        holder = start(f"""
            import gpuprobe, subprocess, sys
            from concurrent.futures import ThreadPoolExecutor
            def take(ordinal):
                with gpuprobe.claim(devices=ordinal, timeout=0) as (gpu,):
                    return gpu.nvml_index
            with gpuprobe.claim(devices=4):
                input("held\\n")
                print(*ThreadPoolExecutor(1).map(take, [5, 6]))
                words = "-m gpuprobe run -d {gpu_sim.gpus[5].uuid} --timeout 30 -- true".split()
                print(subprocess.call([sys.executable, *words]))
        """)
        assert holder.stdout.readline() == "held\n"
        with in_thread(2, devices=[4, 5]) as first:
            wait_for_line(1, 5)
            with in_thread(2, devices=[5, 6]) as second:  # It waits only for the first.
                second.done.set()
                wait_for_line(1, 6)
                said, errors = holder.communicate("\n")
                assert said == "5 6\n0\n", errors
                first.release()

    @pair
    def test_a_process_queues_again_once_its_last_claim_has_ended(self, start):  # noqa: F811
        holder = start(HOLD.format("devices=0"))
        assert holder.stdout.readline()
        with ExitStack() as stack:
            with claim(devices=1, free="1B", share=True):
                large = stack.enter_context(in_thread(2))
                wait_for_line(1, 1)
                assert attempt(free="1B", share=True) == [1]
            assert "an earlier claim waits" in attempt()
            holder.kill()
            assert large.outcome() == [0, 1]

    @single
    def test_a_stopped_waiter_is_passed_over_and_then_goes_on(self, start):  # noqa: F811
        with claim():
            waiter = start(HOLD.format(""))
            wait_for_line(1)
            waiter.send_signal(signal.SIGSTOP)
            os.waitpid(waiter.pid, os.WUNTRACED)
        assert attempt(timeout=60) == [0]
        waiter.send_signal(signal.SIGCONT)
        assert waiter.stdout.readline().startswith("GPU-")

    @single
    def test_the_line_holds_as_its_clock_comes_round(self, monkeypatch):
        from gpuprobe._claims import wait_queue

        ledgers = []
        for moment in (2**40 - 1, 2**40, 2**40 + 1):
            monkeypatch.setattr(wait_queue, "_now", lambda moment=moment: moment)
            ledgers.append(Ledger())
            ledgers[-1]._waiter.stand_in(ledgers[-1].locks, ["row"])
        assert [len([*each._waiter.ahead(each.locks, "row")]) for each in ledgers] == [0, 1, 2]
        for ledger in ledgers:
            ledger.close()
