"""A host that has run out of threads or memory, in the library and in the commands."""

import json
import shutil
import subprocess

import pytest
from support import cli, python, wait_until

import gpuprobe
from gpuprobe import _faults, errors
from gpuprobe.prometheus import Collector

# RLIMIT_NPROC does not bind root. This gives the error that it gives, once the variable is set.
NO_THREADS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
int pthread_create(void* a, void* b, void* c, void* d) {
  int (*real)(void*, void*, void*, void*) = dlsym(RTLD_NEXT, "pthread_create");
  return getenv("NO_THREADS") ? EAGAIN : real(a, b, c, d);
}
"""


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    library = tmp_path_factory.mktemp("threads") / "limit.so"
    command = [shutil.which("cc"), "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=NO_THREADS, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_thread_limit_is_named_and_passes(gpu_sim, preload, is_listed):
    code = f"""
        import asyncio, os, gpuprobe
        from gpuprobe import aio, prometheus
        if {is_listed}:
            gpuprobe.devices()
        os.environ["NO_THREADS"] = "1"
        for call in (
            "gpuprobe.health()",
            "gpuprobe.Sampler().start()",
            "gpuprobe.measure().__enter__()",
            "gpuprobe.Events()",
            "gpuprobe.device(0).read('power', timeout=5)",
            "gpuprobe.wait_for_memory(0, '1B', 5)",
            "asyncio.run(aio.wait_for_memory(0, '1B', 5))",
            "gpuprobe.claim(timeout=5).__enter__()",
            "prometheus.Collector()",
        ):
            try:
                print(call, eval(call))
            except gpuprobe.HostError as error:
                assert "RLIMIT_NPROC" in str(error) and "pids.max" in str(error)
        del os.environ["NO_THREADS"]
        print(gpuprobe.health().status)
    """
    assert python(code, env=preload) == "ok"


def test_the_command_gives_no_verdict_at_a_thread_limit(gpu_sim, preload):
    done = cli("health", "--json", env={**preload, "NO_THREADS": "1"}, status=3)
    assert json.loads(done.stdout)["status"] == "unknown"
    assert "RLIMIT_NPROC" in done.stderr


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize("code", [20, 23])
def test_a_host_without_memory_is_no_verdict_either(gpu_sim, code):
    with Collector() as collector:
        gpu_sim.gpus[0].fail(None, code)
        with pytest.raises(gpuprobe.HostError, match="The host is out of"):
            gpuprobe.health()
        verdicts = {"gpuprobe_up", "gpuprobe_health_status"}
        wait_until(lambda: not verdicts & {family.name for family in collector.collect()})


@pytest.mark.gpu_sim("single")
def test_python_and_the_core_agree_on_faults(gpu_sim):
    gpu = gpuprobe.device(0)
    lost = {8, 11, 15, 16, 2**32 - 3}
    statuses = [*range(1000), *range(2**32 - 10, 2**32)]
    assert {s for s in statuses if _faults.fault_of(s, gpu) == _faults.LOST} == lost
    cases = {3: "ABSENT", 4: "REFUSED", errors.IMPOSSIBLE: "UNTRUE", 999: "FAILED"}
    for status, name in (cases | {errors.SILENT: "UNANSWERED", errors.NO_THREAD: "HOSTS"}).items():
        assert _faults.fault_of(status, gpu) == getattr(_faults, name)
