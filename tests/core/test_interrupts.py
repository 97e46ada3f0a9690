"""Signals and Ctrl-C at seeded moments, and what native threads must not share with Python."""

import os

import pytest
from support import python

import gpuprobe

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("GPUPROBE_TEST_SEEDS", "2")))

# Runs `work` again and again, and has `handler` strike once at some moment of each round.
STRIKING = """
import faulthandler, gc, random, signal, sys, time, gpuprobe
faulthandler.dump_traceback_later(200, exit=True)
sys.unraisablehook = lambda failure: None  # An interrupt can land in a finaliser.
chance = random.Random({seed})

def interrupt(*_):
    raise KeyboardInterrupt

def wait_for(struck):  # In Python 3.12 and 3.13, a signal in a `while` can bypass its `try`.
    while not struck:
        time.sleep(1e-4)

def strike(work, handler=interrupt, rounds=150):
    work()
    began = time.perf_counter()
    work()
    span = time.perf_counter() - began
    struck = []
    signal.signal(signal.SIGALRM, lambda *_: (struck.append(True), handler()))
    for _ in range(rounds):
        struck.clear()
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, span))
            work()
            wait_for(struck)  # On a busy machine the signal can come long after it is due.
        except KeyboardInterrupt:
            pass
        yield
"""


def striking(seed, code):
    from textwrap import dedent

    return python(STRIKING.format(seed=seed) + dedent(code))


@pytest.mark.gpu_sim("mixed")
@pytest.mark.parametrize("seed", SEEDS)
def test_ctrl_c_in_a_window_leaves_its_sampler_stopped_and_usable(gpu_sim, seed):
    code = """
        sampler = gpuprobe.Sampler()
        def work():
            with gpuprobe.measure(sampler=sampler) as m:
                pass
            assert m.peak_memory[0] > 0
        for _ in strike(work):
            if sampler.running:
                gc.collect()
            assert not sampler.running
        work()
        print("sound")
    """
    assert striking(seed, code) == "sound"


@pytest.mark.gpu_sim("mixed")
@pytest.mark.parametrize("seed", SEEDS)
def test_ctrl_c_in_a_sampler_or_a_shared_window_leaves_no_thread(gpu_sim, seed):
    code = """
        def work():
            with gpuprobe.Sampler(), gpuprobe.measure():
                pass
            gpuprobe.shutdown()
        for _ in strike(work):
            pass
        gc.collect()
        from pathlib import Path
        def names():
            return [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        for _ in range(600):
            time.sleep(0.1)
            if "gpuprobe-ticks\\n" not in names():
                break
        print(names().count("gpuprobe-ticks\\n"))
    """
    assert striking(seed, code) == "0"


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize("seed", SEEDS)
def test_ctrl_c_never_leaves_a_claim_held(gpu_sim, seed):
    code = """
        from gpuprobe._claims.report import holders
        from gpuprobe._devices.inventory import inventory
        claim = gpuprobe.claim(timeout=30)
        def work():
            with claim:
                assert claim._gpus
        for _ in strike(work, rounds=600):
            assert not any(holders(inventory()).values())
        work()
        print("sound")
    """
    assert striking(seed, code) == "sound"


@pytest.mark.gpu_sim("mixed")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_handler_can_stop_anything_at_any_moment(gpu_sim, seed):
    code = """
        def work():
            global sampler, events
            sampler, events = gpuprobe.Sampler(), None
            try:
                with gpuprobe.measure(sampler=sampler), gpuprobe.Events([0]) as events:
                    events.close(0)
            except gpuprobe.GpuProbeError as error:
                assert "runs once" in str(error)
        def stop(*_):
            sampler.stop()
            events and events.close(0)
            gpuprobe.shutdown()
        print(sum(not sampler.running for _ in strike(work, stop, 40)))
    """
    assert striking(seed, code) == "40"


@pytest.mark.gpu_sim("single")
def test_entering_a_claim_twice_does_not_end_it(gpu_sim):
    claim = gpuprobe.claim()
    with claim:
        with pytest.raises(RuntimeError, match="in use"):
            claim.__enter__()
        assert claim.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.gpu_sim("mixed")
def test_python_may_change_its_environment_while_nvml_fails_to_start(gpu_sim):
    code = """
        import os, time, gpuprobe
        from gpuprobe import sim
        os.environ.update({f"FILLER_{i}": "x" for i in range(1000)})
        with gpuprobe.Sampler("power", 0.001) as sampler:
            sim.current().fail("nvmlInit", "DRIVER_NOT_LOADED")
            gpuprobe.shutdown()
            began, starts, turn = time.monotonic(), sim.current().calls("nvmlInit"), 0
            while time.monotonic() < began + 1.5:
                turn += 1
                keys = [f"KEY_{turn % 50}_{i}" for i in range(40)]
                os.environ.update(dict.fromkeys(keys, "x"))
                for key in keys:
                    del os.environ[key]
            seconds = time.monotonic() - began
            assert sim.current().calls("nvmlInit") - starts < 6 + 6 * seconds
            sim.current().heal()
            while sampler.latest("power", 0) != sampler.latest("power", 0):
                time.sleep(0.01)
        print("sound")
    """
    assert python(code, timeout=120) == "sound"
