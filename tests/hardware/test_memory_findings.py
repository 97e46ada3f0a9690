"""A real leak, and a real end of the memory, through torch in a child process."""

import json
import os

import pytest
from support import python

import gpuprobe

JOB = """
    import json, torch, gpuprobe
    if not torch.cuda.is_available():
        raise SystemExit(print("[]"))
    size, kept = torch.cuda.mem_get_info()[0] // {steps}, []
    try:
        with gpuprobe.Timeline(devices=0) as timeline:
            for step in range({most}):
                with gpuprobe.span("step"):
                    with gpuprobe.span("work"):
                        torch.ones(1 << 26, device="cuda").sum().item()
                    with gpuprobe.span("keep"):
                        kept += [torch.empty(size, dtype=torch.uint8, device="cuda")][:{leaks}]
                    torch.cuda._sleep(20_000_000), torch.cuda.synchronize()
    except torch.OutOfMemoryError:
        pass
    print(json.dumps([size, timeline.summary().to_dict()["findings"]]))
"""


def findings_of(**options):
    pytest.importorskip("torch")
    if any(each.pid != os.getpid() for each in gpuprobe.device(0).processes()):
        pytest.skip("it would take the memory of a GPU that others use")
    found = json.loads(python(JOB.format(**options)))
    if not found:
        pytest.skip("torch cannot use this GPU")
    return found


def test_a_job_that_keeps_nothing():
    assert findings_of(steps=100, most=40, leaks=0)[1] == []


def test_a_leak():
    [finding] = findings_of(steps=100, most=40, leaks=1)[1]
    assert (finding["code"], "left behind in 'keep'" in finding["message"]) == ("memory_leak", True)


def test_a_leak_that_fills_the_gpu():
    finding = findings_of(steps=40, most=100, leaks=1)[1][0]
    assert (finding["code"], finding["cause"]) == ("out_of_memory", "leak")


def test_a_tensor_that_is_too_large():
    [finding] = findings_of(steps=1, most=2, leaks=1)[1]
    assert (finding["cause"], "in 'keep'" in finding["message"]) == ("tensors", True)
