"""GPUs that could pass for free."""

import pytest
from claiming import HOLD, attempt, claims_on, folder, in_thread, start  # noqa: F401
from support import cli, wait_until

import gpuprobe
from gpuprobe import sim
from gpuprobe._claims import reach
from gpuprobe._claims.ledger import Ledger
from gpuprobe._claims.places import places_of
from gpuprobe._devices.inventory import inventory
from gpuprobe.cli import main


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize("options", [{"free": "1GiB"}, {"free": "1GiB", "share": True}])
@pytest.mark.parametrize("mode", [1, 3])
def test_an_exclusive_gpu_with_a_process_is_passed_over(gpu_sim, options, mode):
    card = gpu_sim.gpus[0]
    card.compute_mode = mode
    assert attempt(**options) == [0]
    card.memory_used = "10GiB"
    assert "exclusive, and 10.0 GiB is in use by processes that" in attempt(**options)
    card.memory_used = 0
    card.add_process(5000000, "10MiB")
    assert "compute mode is exclusive, and it is in use by pid 5000000" in attempt(**options)
    card.add_process(5000001, "10MiB", "nvidia-cuda-mps-server")
    assert attempt(**options) == [0]


@pytest.mark.gpu_sim("single")
def test_an_exclusive_gpu_is_booked_by_one_process_only(gpu_sim, start):  # noqa: F811
    gpu_sim.gpus[0].compute_mode = 3
    code = "import gpuprobe; gpuprobe.claim(free='1B', share=True, timeout=0).__enter__()"
    with gpuprobe.claim(free="1B", share=True):
        assert attempt(free="1B", share=True) == [0]
        assert "booked by another process" in start(code).communicate()[1]
    assert "its compute mode is exclusive" in cli("doctor").stdout


@pytest.mark.gpu_sim("single")
def test_a_prohibited_gpu_is_never_claimed(gpu_sim):
    gpu_sim.gpus[0].compute_mode = 2
    assert "prohibited" in attempt()


@pytest.mark.gpu_sim(sim.Node(["H100"] * 2))
@pytest.mark.parametrize(
    "state", [{"fabric_state": 1}, {"fabric_state": 2}, {"fabric_status": 23}], ids=str
)
def test_a_gpu_on_which_cuda_will_not_start_is_passed_over(gpu_sim, capsys, state):
    card = gpu_sim.gpus[0]
    for name, value in state.items():
        sound = getattr(card, name)
        setattr(card, name, value)
    assert attempt() == attempt(free="1%", share=True) == [1]
    assert main(["run", "-d", "0", "--timeout", "0", "--", "true"]) == 124
    refusal, status = capsys.readouterr().err, gpuprobe.health().status
    assert "CUDA will not start" in refusal
    assert ("it is failing" in refusal) == (status == "failing")
    assert "CUDA will not start" in gpuprobe.health()[0].findings[0].message
    setattr(card, name, sound)
    assert attempt(2) == [0, 1]


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize("mode", ["on", "devtools", "protected_pcie", "encrypted_nvlink"])
def test_a_confidential_machine_is_claimed_once_it_is_ready(gpu_sim, mode):
    gpu_sim.confidential_mode = mode
    gpu_sim.gpus[0].confidential_not_ready = 1
    assert (gpuprobe.health().status, "are not ready" in attempt()) == ("failing", True)
    gpu_sim.gpus[0].confidential_not_ready = 0
    assert (gpuprobe.health().status, attempt()) == ("ok", [0])


@pytest.mark.gpu_sim(sim.Node([sim.GpuSpec("A100", slices=[]), "A100"]))
def test_a_gpu_in_mig_mode_with_no_slices_is_passed_over(gpu_sim):
    empty, whole = gpuprobe.physical_devices()
    with gpuprobe.claim(devices=[empty, whole], timeout=0) as gpus:
        assert gpus == [whole]
    with pytest.raises(ValueError, match="MIG mode and has no slices"):
        attempt(devices=empty)


@pytest.mark.gpu_sim("single")
def test_a_refusal_names_programs_and_not_their_arguments(gpu_sim, start):  # noqa: F811
    title = "open('/proc/self/comm', 'w').write('serve -k SECRET')"
    holder = start(f"    {title}" + HOLD.format("free='1%', share=True"))
    assert holder.stdout.readline()
    gpu_sim.gpus[0].add_process(holder.pid, "1GiB", "/usr/bin/python --api-key SECRET")
    texts = attempt(), attempt(free="99%", share=True), str(claims_on())
    assert [("serve" in text, "SECRET" in text) for text in texts] == [(True, False)] * 3


@pytest.mark.gpu_sim("single")
def test_memory_that_nobody_listed_holds_is_busy(gpu_sim):
    gpu_sim.gpus[0].memory_used = "78GiB"
    assert "78.0 GiB is in use by processes that the driver does not list" in attempt()


@pytest.mark.gpu_sim("single")
def test_those_who_wait_for_a_stranger_know_their_order_and_keep_nobody_off(gpu_sim):
    gpu_sim.gpus[0].add_process(5000000, "1GiB")
    place = places_of(inventory())[gpuprobe.device(0).uuid]

    def watchers():
        ledger = Ledger()
        try:
            return ledger.count_watchers(place, 10)
        finally:
            ledger.close()

    with in_thread() as first:
        wait_until(lambda: watchers() == 1)  # Two that arrive in one millisecond count as one.
        with in_thread() as second:
            wait_until(lambda: watchers() == 2)
            assert attempt(free="1GiB") == [0]
            gpu_sim.gpus[0].clear_processes()
            first.done.set(), second.done.set()
            assert first.outcome() == second.outcome() == [0]


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize(
    ("ours", "first", "ipc", "sign"),
    [
        (["0:25"], ["0:25"], 4026531839, None),
        (["0:25"], [], 4026531839, None),
        (["0:25", "0:99"], ["0:25"], 4026531839, "process 1 has another"),
        (["0:25", "0:99"], [], 4026531839, "mounted over another"),
        (["0:99"], ["0:99"], 4026532001, "a container"),
    ],
)
def test_a_private_folder_is_noticed(tmp_path, monkeypatch, ours, first, ipc, sign):
    monkeypatch.setattr(reach, "_PROC", tmp_path)
    for process, devices in {"self": ours, "1": first}.items():
        (tmp_path / process / "ns").mkdir(parents=True)
        (tmp_path / process / "ns/ipc").symlink_to(f"ipc:[{ipc}]")
        lines = [f"30 1 {device} / /dev/shm rw - tmpfs tmpfs rw\n" for device in devices]
        (tmp_path / process / "mountinfo").write_text("".join(lines))
    assert reach.privacy_warning() is None
    with monkeypatch.context() as patch:
        patch.delenv("GPUPROBE_CLAIMS")
        warning = reach.privacy_warning()
    assert sign in warning and "GPUPROBE_CLAIMS" in warning if sign else warning is None
