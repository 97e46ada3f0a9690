"""own_memory beside a known allocation, which libcuda makes in a child process."""

import ctypes
import json
import shutil
import sys

import pytest
from support import run

SIZE = 256 << 20
# CUDA starts on a thread, whose id some drivers list in place of the process's.
HOLDER = f"""
import ctypes as c, json, subprocess, sys, threading, gpuprobe
cuda, gpu, seen = c.CDLL("libcuda.so.1"), gpuprobe.device(0), []

def look(children=False):
    try:
        seen.append(gpu.own_memory(children))
    except gpuprobe.NotSupportedError as error:
        seen.append(str(error))

def allocate():
    context, pointer = c.c_void_p(), c.c_void_p()
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context)
    look()
    assert not cuda.cuMemAlloc_v2(c.byref(pointer), c.c_size_t({SIZE}))
    look()
    print(json.dumps(seen), flush=True)
    sys.stdin.read()

look()
if sys.argv[1:]:
    with subprocess.Popen([sys.executable, sys.argv[0]], stdin=-1, stdout=-1) as child:
        theirs = json.loads(child.stdout.readline())
        look(), look(children=True)
    print(json.dumps([theirs, seen]))
else:
    threading.Thread(target=allocate).start()
"""


@pytest.mark.parametrize("prefix", ["", "unshare -pf --mount-proc"], ids=["here", "in a container"])
def test_a_known_allocation(prefix, tmp_path):
    if not hasattr(ctypes.CDLL("libcuda.so.1"), "cuMemAlloc_v2"):
        pytest.skip("this libcuda allocates nothing")
    if prefix and (
        not shutil.which("unshare") or run(*prefix.split(), "true", status=None).returncode
    ):
        pytest.skip("needs a PID namespace")
    (tmp_path / "holder.py").write_text(HOLDER)
    done = run(*prefix.split(), sys.executable, tmp_path / "holder.py", "parent")
    (before, context, holding), (_, parents, familys) = json.loads(done.stdout)
    if isinstance(holding, str):
        pytest.skip(holding)
    assert before == parents == 0 < context
    assert holding - context == pytest.approx(SIZE, abs=2 << 20)
    assert familys == holding
