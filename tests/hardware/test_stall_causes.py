"""What a stall's finding says of a real GPU that spins, works or idles."""

import json

import pytest
from support import ROOT, python

import gpuprobe

JOB = """
    import json, queue, sys, gpuprobe
    sys.path.append({root!r})
    from tools.cuda_job import CudaJob
    try:
        job = CudaJob()
    except OSError:
        raise SystemExit(print("null"))
    told = queue.SimpleQueue()
    with job.load(lambda _: {blocks} > 0, blocks={blocks}):
        with gpuprobe.Timeline(devices=0, stall_after=4, on_stall=told.put), gpuprobe.span("a"):
            print(json.dumps(told.get().to_dict()))
"""


# One block is what a collective keeps busy while it waits for a peer.
@pytest.mark.parametrize(("blocks", "cause"), [(1, "spinning"), (4096, "working"), (0, "idle")])
def test_the_cause(blocks, cause):
    if gpuprobe.device(0).utilization().gpu > 5 and gpuprobe.device(0).processes():
        pytest.skip("others are using this GPU")
    finding = json.loads(python(JOB.format(root=str(ROOT), blocks=blocks)))
    if finding is None:
        pytest.skip("libcuda runs no code here")
    assert finding["cause"] == cause, finding["message"]
