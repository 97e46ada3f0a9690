"""What a claim gets."""

import asyncio
import os
import time
from contextlib import ExitStack

import pytest
from claiming import attempt, claims_on, folder, in_line, in_thread, open_descriptors  # noqa: F401
from support import GIB, python, wait_until

import gpuprobe
from gpuprobe import aio, claim, sim
from gpuprobe._claims.ledger import Ledger
from gpuprobe._claims.request import Request
from gpuprobe._claims.search import Search

single = pytest.mark.gpu_sim("single")
pair = pytest.mark.gpu_sim(sim.Node(["H100", "H100"]))


def test_it_takes_idle_gpus_until_the_block_ends(gpu_sim):
    with claim(3) as gpus:
        assert gpus == gpuprobe.devices()[4:7]
        assert attempt() == [7]
    assert attempt(4) == [4, 5, 6, 7]


def test_free_memory_in_place_of_idleness(gpu_sim):
    assert attempt(6, "40GiB") == [2, 3, 4, 5, 6, 7]
    assert attempt(free="40GiB", devices=iter([0, 2, 3])) == [3]  # The freest.
    assert "11.1 GiB is free; in use by pid 5000000" in attempt(free="40GiB", devices=0)


def test_only_visible_gpus_and_by_uuid(gpu_sim, visible):
    uuid = gpuprobe.device(6).uuid
    visible("6")
    with claim() as (gpu,):
        assert gpu.uuid == uuid
        visible("7,6")
        assert attempt() == [0]
        assert "claimed by" in attempt(devices=1)


def test_all_or_none_and_the_timeout_names_the_holders(gpu_sim):
    with claim(), pytest.raises(gpuprobe.WaitTimeoutError) as caught, claim(4, timeout=0.02):
        pass
    lines = str(caught.value).splitlines()
    assert lines[0] == "Could not claim 4 idle GPUs within 0.02 s:"
    assert "in use by pid 5000000" in lines[1]
    assert f"claimed by pid {os.getpid()} (" in lines[5]
    assert lines[6].endswith("available")
    assert attempt(4) == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"count": 9}, ValueError, "never be met: there are 8"),
        ({"count": 2, "devices": [4, "cuda:4"]}, ValueError, "there is 1"),
        ({"devices": []}, ValueError, "there are 0"),
        ({"free": "80GiB"}, ValueError, r"never be met.*\n.*79\.2 GiB"),
        ({"free": "80GiB", "share": True}, ValueError, "never be met"),
        ({"count": 0}, ValueError, "1 GPU or more"),
        ({"count": "40GiB"}, TypeError, "number of GPUs"),
        ({"count": True}, TypeError, "number of GPUs"),
        ({"share": True}, ValueError, "how much"),
        ({"free": "lots"}, ValueError, "40GiB"),
        ({"timeout": -1}, ValueError, "0 or more"),
        ({"devices": 8}, gpuprobe.DeviceNotFoundError, "no CUDA device 8"),
    ],
)
def test_what_can_never_be_had_fails_at_once(gpu_sim, options, kind, text):
    with claim(8, 0):  # Even while nothing is to be had.
        before = open_descriptors()
        with pytest.raises(kind, match=text), claim(**options):
            pass
        assert open_descriptors() <= before  # Earlier tests' may be collected meanwhile.


@pytest.mark.gpu_sim("mixed")
def test_only_the_gpus_that_are_large_enough_count(gpu_sim):
    gpuprobe.devices()  # Mixed cards need a child process, which can outlast an attempt's timeout.
    with pytest.raises(ValueError, match="never be met"):
        attempt(2, "20GiB")


@single
def test_a_claim_can_be_used_again_but_not_twice_at_once():
    mine = claim(timeout=0)
    for _ in range(2):
        with mine:
            with pytest.raises(RuntimeError, match="in use"), mine:
                pass
            assert len(claims_on()) == 1


@single
def test_our_own_context_and_the_mps_server_leave_a_gpu_idle(gpu_sim):
    gpu_sim.gpus[0].add_process(os.getpid(), "2GiB")
    gpu_sim.gpus[0].add_process(5000001, "30MiB", "nvidia-cuda-mps-server")
    assert attempt() == [0]
    gpu_sim.gpus[0].add_process(5000002, "1GiB", mps=True)
    assert "pid 5000002" in attempt()


@single
def test_a_display_leaves_a_gpu_idle(gpu_sim):
    gpu_sim.gpus[0].add_process(5000000, "300MiB", "Xorg", graphics=True)
    assert attempt() == [0]


@single
def test_it_waits_for_a_strangers_job(gpu_sim):
    gpu_sim.gpus[0].add_process(5000000, "1GiB")
    with in_thread() as waiter:
        wait_until(lambda: gpu_sim.calls("nvmlDeviceGetComputeRunningProcesses") > 2)
        assert waiter.result is None
        gpu_sim.gpus[0].clear_processes()
        assert waiter.outcome() == [0]


@single
@pytest.mark.parametrize("free", [None, "50GiB"])
def test_two_that_have_both_chosen_a_gpu_do_not_both_get_it(free, monkeypatch):
    """Each takes a step in turn, so both find the GPU free before either posts its hold."""
    monkeypatch.setattr(Search, "_is_overtaken", lambda *_: False)  # As between two processes.
    gpuprobe.devices()
    ledgers, won = [Ledger(), Ledger()], []
    request = Request(1, free, share=bool(free), timeout=0)
    searches = [Search(request, each).taking(True, None) for each in ledgers]
    while searches:
        for steps in [*searches]:
            try:
                batch, _ = next(steps)
                assert batch is None or batch.wait(60)
            except (StopIteration, TimeoutError) as end:
                searches.remove(steps)
                won.append(isinstance(end, StopIteration))
    for ledger in ledgers:
        ledger.close()
    assert sorted(won) == [False, True]


def test_threads_that_start_together_get_a_gpu_each(gpu_sim):
    with ExitStack() as stack:
        threads = [stack.enter_context(in_thread(free=0)) for _ in range(8)]
        assert sorted(each.outcome() for each in threads) == [[n] for n in range(8)]


class TestSickGpus:
    @pair
    @pytest.mark.parametrize("is_listed", [False, True])
    def test_a_lost_one(self, gpu_sim, is_listed, monkeypatch):
        monkeypatch.setattr("gpuprobe._claims.search._LIST_EVERY", 0.01)
        if is_listed:
            gpuprobe.devices()
        gpu_sim.gpus[0].lost = True
        with claim(timeout=60) as (gpu,):
            assert gpu.nvml_index == 1
            assert "lost" in attempt().splitlines()[2 - is_listed].lower()
            with in_thread() as waiter:
                time.sleep(0.05)
                gpu_sim.gpus[0].lost = False
                assert waiter.outcome() == [0]

    @pair
    def test_a_lost_one_that_is_named_by_uuid(self, gpu_sim):
        uuids = [gpu.uuid for gpu in gpu_sim.gpus]
        gpu_sim.gpus[0].lost = True
        with claim(devices=uuids, timeout=60) as (gpu,):
            assert gpu.uuid == uuids[1]
        assert [each.status for each in gpuprobe.health(uuids)] == ["failing", "ok"]

    @pytest.mark.gpu_sim("mig")
    def test_a_slice_of_a_lost_one(self, gpu_sim):
        uuid = gpu_sim.gpus[1].slices[0].uuid
        gpu_sim.gpus[1].lost = True
        assert "it is lost" in attempt(devices=uuid)

    @pair
    @pytest.mark.parametrize(
        "function", ["nvmlDeviceGetFieldValues", "nvmlDeviceGetComputeRunningProcesses"]
    )
    def test_a_hung_one(self, gpu_sim, function):
        gpu_sim.gpus[0].hang(function)
        with claim(timeout=60) as (gpu,):
            assert gpu.nvml_index == 1
            assert "not answering" in attempt()
            with in_thread() as waiter:
                time.sleep(0.6)
                gpu_sim.gpus[0].heal()
                assert waiter.outcome() == [0]

    @pair
    @pytest.mark.parametrize("sensor", ["ecc_uncorrected", "remap_pending", "recovery_action"])
    def test_a_failing_one(self, gpu_sim, sensor):
        setattr(gpu_sim.gpus[0], sensor, 1)
        gpu_sim.gpus[1].clock_reasons = 0x40  # Heat is only a warning.
        assert attempt() == attempt(free="1B", share=True) == [1]
        assert gpuprobe.health()[0].findings[0].message in attempt(2)

    @pytest.mark.gpu_sim("mig")
    def test_the_slices_of_a_failing_one(self, gpu_sim):
        gpu_sim.gpus[1].ecc_uncorrected = 1
        assert attempt().count("it is failing") == 2

    def test_a_hung_driver_does_not_defeat_the_timeout(self, gpu_sim):
        gpu_sim.hang("nvmlDeviceGetCount")
        with pytest.raises(gpuprobe.WaitTimeoutError, match="not answering"), claim(timeout=0.1):
            pass


@pytest.mark.gpu_sim("mig")
class TestMig:
    def slices(self):
        return [gpu for gpu in map(gpuprobe.device, self.uuids) if gpu.parent]

    @pytest.fixture(autouse=True)
    def find(self, gpu_sim):
        self.uuids = [each.uuid for each in gpu_sim.gpus[1].slices]
        self.parent = gpuprobe.physical_devices()[1]

    def test_slices_are_claimed_apart(self):
        with claim() as (first,), claim(timeout=0) as (second,):
            assert first != second and first.parent == second.parent == self.parent

    def test_a_parent_stands_against_its_slices(self):
        with claim(devices=self.parent, timeout=0):
            assert "claimed by" in attempt()
            assert "claimed by" in attempt(free="1B", share=True)
        with claim(2, GIB, share=True):
            assert attempt(devices=self.parent).count("pid") == 1

    def test_slices_with_one_memory_are_claimed_as_one(self):
        _, one, other = self.slices()
        with claim(devices=one):
            assert "claimed by" in attempt(devices=other)

    def test_what_makes_no_sense(self):
        with pytest.raises(ValueError, match="is part of"):
            attempt(devices=[self.parent, self.uuids[0]])
        with pytest.raises(ValueError, match="Name one of its slices"):
            attempt(free=GIB, devices=self.parent)


@single
class TestAsyncio:
    def test_an_admission_guard(self):
        inside, most = 0, 0

        async def serve(three_are_in):
            nonlocal inside, most
            async with aio.claim(free="25GiB", share=True, timeout=60) as (gpu,):
                inside += 1
                most = max(most, inside)
                if inside == 3:
                    asyncio.get_running_loop().call_later(0.1, three_are_in.set)
                await three_are_in.wait()
                inside -= 1
            return gpu

        async def main():
            event = asyncio.Event()
            return await asyncio.gather(*(serve(event) for _ in range(30)))

        assert asyncio.run(main()) == gpuprobe.devices() * 30
        assert most == 3

    def test_cancelling_leaves_nothing_behind(self):
        async def enter():
            async with aio.claim():
                await asyncio.sleep(60)

        async def main():
            tasks = [asyncio.create_task(enter()) for _ in range(2)]
            while not (claims_on() and in_line()):
                await asyncio.sleep(0.002)
            for task in reversed(tasks):
                task.cancel()
            await asyncio.wait(tasks)
            assert not claims_on() and not in_line()

        asyncio.run(main())


@single
def test_without_fcntl_only_claims_fail():
    said = python("""
        import sys
        sys.modules["fcntl"] = sys.modules["pwd"] = None
        import gpuprobe
        assert gpuprobe.wait_for_memory(0, "1B")
        assert "gpuprobe._claims.range_locks" not in sys.modules
        try:
            gpuprobe.claim().__enter__()
        except gpuprobe.NotSupportedError as error:
            print(error)
    """)
    assert "Claims need Linux's file locks" in said
