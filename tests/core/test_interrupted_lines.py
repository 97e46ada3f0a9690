"""Ctrl-C at every line of every public start and stop. The program goes on, and nothing is left."""

import importlib.util
import textwrap

import pytest
from support import python

pytestmark = pytest.mark.gpu_sim("single")

# Each is made, used by `work`, and then kept: its threads must end without the collector's help.
SWEEP = """
import faulthandler, gc, itertools, os, sys, threading, time, gpuprobe
from pathlib import Path
from gpuprobe import _core
from gpuprobe._claims.report import holders
from gpuprobe._devices.inventory import inventory
from gpuprobe._timeline.files import open_member
from gpuprobe._timeline.reading import read_text

faulthandler.dump_traceback_later(1200, exit=True)
gpuprobe.Events._STEP = 0.001  # Closing takes that long.
ours, folder = os.path.dirname(gpuprobe.__file__), Path({folder!r})
{setup}

def strike(work, made, number):
    '''Interrupts the first run of the line of that number. False if there are not so many.'''
    seen = set()
    def trace(frame, event, argument):
        code = frame.f_code
        if event == "line" and code.co_filename.startswith(ours):
            seen.add((code, frame.f_lineno))
            if len(seen) == number:
                raise KeyboardInterrupt(code.co_filename, frame.f_lineno)
        return trace
    sys.settrace(trace)
    try:
        work(made)
    except KeyboardInterrupt as error:
        return error.args
    finally:
        sys.settrace(None)
    return len(seen) >= number and "swallowed"

def threads():
    gpuprobe.shutdown()  # It ends those that linger for the next call.
    names = [each.name for each in threading.enumerate() if each.daemon]
    for path in Path("/proc/self/task").glob("*/comm"):
        try:
            names += [name for name in [path.read_text()] if name.startswith("gpuprobe")]
        except OSError:
            pass
    return names

sys.unraisablehook = lambda failure: None  # An interrupt can land in a finaliser.
work(make())  # So that every module is imported.
gc.collect(), gc.freeze()
for number in itertools.count(1):
    made = make()
    if not (place := strike(work, made, number)):
        break
    with gpuprobe.span("afterwards"):
        gc.collect()
    until = time.monotonic() + 60
    while left := threads():
        assert time.monotonic() < until, (place, left)
        time.sleep(0.001)
    assert not any(holders(inventory()).values()), place
    for path in folder.iterdir():
        assert not path.stat().st_size or read_text(open_member(path).read()).ending, place
        path.unlink()
print(number)
"""

WITH = """
    def work(made):
        with made:
            pass
"""
BY_HAND = """
    def work(made):
        made.start()
        made.stop()
"""
TIMELINE = "def make(): return gpuprobe.Timeline(folder, synchronize=True)"
SAMPLER = "def make(): return gpuprobe.Sampler()"
# These two start as they are made.
AT_ONCE = """
    def make(): return []
    def work(made):
        made.append({}())
        made[0].{}
"""
CASES = {
    "with Timeline": (TIMELINE, WITH),
    "Timeline.start": (TIMELINE, BY_HAND),
    "with Sampler": (SAMPLER, WITH),
    "Sampler.start": (SAMPLER, BY_HAND),
    "measure": ("def make(): return gpuprobe.measure(health=True)", WITH),
    "claim": ("def make(): return gpuprobe.claim(timeout=60)", WITH),
    "nvml_context": ("make = gpuprobe.nvml_context", WITH),
    "Events.close": (AT_ONCE.format("gpuprobe.Events", "close()"),),
    "with Events": (AT_ONCE.format("gpuprobe.Events", "__exit__()"),),
    "Collector.close": (
        "from gpuprobe.prometheus import Collector",
        AT_ONCE.format("Collector", "close()"),
    ),
    "with Collector": (
        "from gpuprobe.prometheus import Collector",
        AT_ONCE.format("Collector", "__exit__()"),
    ),
    "decorators": (
        """
        def make(): return gpuprobe.span("a")(gpuprobe.measure()(gpuprobe.nvml_context()(int)))
        def work(made): made()
        """,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_no_crash_and_no_thread(case, tmp_path):
    if "Collector" in case and not importlib.util.find_spec("prometheus_client"):
        pytest.skip("needs prometheus_client")
    setup = "\n".join(map(textwrap.dedent, CASES[case]))
    assert int(python(SWEEP.format(setup=setup, folder=str(tmp_path)))) > 5
