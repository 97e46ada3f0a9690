"""Xids, from the simulated driver to gpuprobe.Events and to pynvml."""

import os
import threading
import time

import pynvml
import pytest
from support import python, references, wait_until

import gpuprobe
import gpuprobe.pynvml
from gpuprobe import Events, sim


def heard(events):
    """All that has been raised so far."""
    events.close(60)
    return [(event.device.nvml_index, event.xid) for event in events]


def test_an_event_has_its_gpu_time_and_action(gpu_sim, visible):
    visible("6,2")
    gpu_sim.gpus[2].raise_xid(13)  # Too early.
    with Events() as events:
        assert events.get(timeout=0.01) is None
        began = time.time()
        gpu_sim.gpus[0].raise_xid(31)  # Not visible.
        gpu_sim.gpus[2].raise_xid(79)
        event = events.get()
    assert (event.device, event.xid, event.action) == (gpuprobe.device(1), 79, "reboot")
    assert began <= event.time <= time.time()
    assert str(event) == f"Xid 79 on {event.device}. Reboot the node."
    assert (heard(events), list(events.errors)) == ([], [None, None])
    assert gpu_sim.calls("nvmlEventSetCreate") == gpu_sim.calls("nvmlEventSetFree") == 2


def test_actions(gpu_sim):
    expected = {
        "restart_job": [8, 31, 39, 41, 94, 105, 139],
        "none": [14, 43, 63, 107, 161],
        "reset_gpu": [46, 64, 95, 119, 158],
        "reboot": [79, 151],
        "investigate": [1, 42, 45, 48, 74, 144, 159, 999],
    }
    with Events(0) as events:
        for action, xids in expected.items():
            for xid in xids:
                gpu_sim.gpus[0].raise_xid(xid)
            assert [events.get().action for _ in xids] == [action] * len(xids)


def test_the_queue_keeps_the_newest_and_counts_the_rest(gpu_sim):
    events, roomy = Events(0, capacity=3), Events(0)
    for xid in range(1, 11):
        gpu_sim.gpus[0].raise_xid(xid)
    assert (heard(events), events.dropped) == ([(0, 8), (0, 9), (0, 10)], 7)
    assert (len(heard(roomy)), roomy.dropped) == (10, 0)


def test_a_gpu_that_is_lost_or_hangs_still_tells_why(gpu_sim):
    with Events(range(3)) as events:
        gpu_sim.gpus[0].lost = True
        gpu_sim.gpus[1].hang()
        wait_until(lambda: isinstance(events.errors[0], gpuprobe.GpuLostError))
        for gpu, xid in zip(gpu_sim.gpus, (79, 119, 31), strict=False):
            gpu.raise_xid(xid)
        assert sorted(events.get().xid for _ in range(3)) == [31, 79, 119]
        gpu_sim.gpus[0].lost = False
        wait_until(lambda: not events.errors[0])
        gpu_sim.gpus[0].raise_xid(13)
        assert heard(events) == [(0, 13)]


def test_gpus_that_cannot_be_heard_are_named_and_tried_again(gpu_sim):
    gpus = gpuprobe.devices()[:4]
    gpu_sim.gpus[0].lost = True
    gpu_sim.gpus[1].hang()
    gpu_sim.gpus[2].event_types = 0x4
    with Events(gpus, timeout=0.1) as events:
        kinds = [gpuprobe.GpuLostError, gpuprobe.DriverTimeoutError, gpuprobe.NotSupportedError]
        wait_until(lambda: [*map(type, events.errors)] == [*kinds, type(None)])
        asked = gpu_sim.calls("nvmlDeviceGetSupportedEventTypes")
        for _ in range(30):
            Events(gpus[1], timeout=0).close()
        assert gpu_sim.calls("nvmlDeviceGetSupportedEventTypes") - asked < 30  # No thread piles up.
        gpu_sim.gpus[0].lost = False
        gpu_sim.gpus[1].heal()
        wait_until(lambda: not (events.errors[0] or events.errors[1]))
        gpu_sim.gpus[1].raise_xid(8)
        assert heard(events) == [(1, 8)]


def test_it_survives_shutdown_and_then_lets_go(gpu_sim):
    with Events(0) as events:
        gpuprobe.shutdown()
        gpu_sim.gpus[0].raise_xid(31)
        assert events.get().xid == 31
        events.close(60)
    assert references(gpu_sim) == 0


def test_it_survives_another_librarys_shutdown(gpu_sim):
    with Events(0) as events:
        pynvml.nvmlInit()
        for _ in range(references(gpu_sim)):
            pynvml.nvmlShutdown()
        wait_until(lambda: gpu_sim.gpus[0].raise_xid(31) or events.get(0.05))


def test_closing_ends_another_threads_loop(gpu_sim):
    events, seen = Events(0), []
    thread = threading.Thread(target=lambda: seen.extend(events))
    thread.start()
    gpu_sim.gpus[0].raise_xid(31)
    wait_until(lambda: seen)
    events.close()
    thread.join()
    assert [event.xid for event in seen] == [31]


@pytest.mark.gpu_sim("mig")
def test_a_slice_hears_its_own_and_its_parents(gpu_sim):
    part, card = gpuprobe.device(0), gpu_sim.gpus[1]
    with Events(part) as events, Events(part.parent) as whole:
        for device, xid in ((card.slices[1], 13), (card.slices[0], 31), (card, 79)):
            device.raise_xid(xid)
    assert [(e.device, e.xid) for e in events] == [(part, 31), (part.parent, 79)]
    assert [(e.device, e.xid) for e in whole] == [(part.parent, xid) for xid in (13, 31, 79)]


@pytest.mark.gpu_sim(sim.Node("V100", "418.43"))
def test_a_driver_with_only_the_older_wait(gpu_sim):
    events = Events()
    gpu_sim.gpus[0].raise_xid(48)
    assert heard(events) == [(0, 48)]
    assert gpu_sim.calls("nvmlEventSetWait_v2") == 0


@pytest.mark.parametrize("fault", ["pass", "gpuprobe.sim.current().hang()"])
def test_ctrl_c_and_exit(gpu_sim, fault):
    code = f"""
        import os, signal, threading, gpuprobe, gpuprobe.sim
        events = gpuprobe.Events()
        threading.Thread(target=events.get, daemon=True).start()
        {fault}
        try:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            events.get()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code, timeout=60) == "interrupted"
    gpu_sim.heal()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_to_make_its_own(gpu_sim, forking_beside_threads):
    with Events(0) as events:
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(gpuprobe.GpuProbeError, match="before a fork"):
                    events.get(0)
                with Events(0) as own:
                    gpu_sim.gpus[0].raise_xid(31)
                    os._exit(own.get(60).xid)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == events.get(60).xid == 31


@pytest.mark.parametrize("module", [pynvml, gpuprobe.pynvml], ids=["pynvml", "drop-in"])
def test_pynvmls_clients_hear_them_too(gpu_sim, module):
    module.nvmlInit()
    handle, events = module.nvmlDeviceGetHandleByIndex(3), module.nvmlEventSetCreate()
    with pytest.raises(module.NVMLError_NotSupported):
        module.nvmlDeviceRegisterEvents(handle, 0x8 | 0x20, events)
    module.nvmlDeviceRegisterEvents(handle, module.nvmlDeviceGetSupportedEventTypes(handle), events)
    gpu_sim.gpus[2].raise_xid(13)
    gpu_sim.gpus[3].raise_xid(79)
    event = module.nvmlEventSetWait_v2(events, 1000)
    assert (module.nvmlDeviceGetIndex(event.device), event.eventType, event.eventData) == (3, 8, 79)
    with pytest.raises(module.NVMLError_Timeout):
        module.nvmlEventSetWait_v2(events, 1)
    module.nvmlEventSetFree(events)
    module.nvmlShutdown()


def test_mistakes_are_named(gpu_sim):
    for capacity in (0, 1.5, True):
        with pytest.raises(ValueError, match="capacity is from 1"):
            Events(capacity=capacity)
    with Events(0) as events, pytest.raises(ValueError, match="seconds"):
        events.get(-1)
    with pytest.raises(ValueError, match="such as 79"):
        gpu_sim.gpus[0].raise_xid("79")


def test_closing_without_a_wait_leaves_nothing_to_the_next_simulation():
    with sim.Simulation():
        Events().close(0)
    with sim.Simulation() as following:
        time.sleep(0.1)
        assert not following.call_counts()
        following.fail("nvmlInit", "DRIVER_NOT_LOADED")
        with pytest.raises(gpuprobe.DriverNotLoadedError):
            gpuprobe.get_device_uuid(0)


@pytest.mark.parametrize("route", ["xid", "both"])
def test_an_xid_is_of_the_gpu_that_it_names_whichever_set_hears_it(gpu_sim, route):
    gpu_sim.misbehave("stray_events")
    events = Events([1, 2, 3])
    with events:
        gpu_sim.gpus[0].raise_xid(48, route)  # Nobody listens to it.
        gpu_sim.gpus[2].raise_xid(79, route)
        gpu_sim.gpus[2].raise_xid(79, route)
        assert heard(events) == [(2, 79), (2, 79)]
