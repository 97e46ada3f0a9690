"""Each rule, the faults that are no reading, and the healthy states that must raise no alarm."""

import json
import pickle
import re

import pytest
from support import ROOT, wait_until

import gpuprobe
from gpuprobe import health, sim
from gpuprobe._health.rules import HEALTH_METRICS, RULES
from gpuprobe._health.sampled import assess_sampled
from gpuprobe._sampling.sampler import BudgetedSampler
from gpuprobe.cli._tables import health_mark

BUSY = {"gpu_util": 100, "clock_reasons": 0, "sm_clock": 1410}
# By code: the status, the readings that bring it about, and words of its message.
FINDINGS = {
    "recovery_action": ("failing", {"recovery_action": 2}, "a reboot of the node"),
    "remap_failed": ("failing", {"remap_failed": 1}, "could not be replaced"),
    "remap_pending": ("failing", {"remap_pending": 1}, "waits to be replaced"),
    "retirement_pending": ("failing", {"retirement_pending": 1}, "waits to be retired"),
    "ecc_uncorrected": ("failing", {"ecc_uncorrected": 3}, ": 3."),
    "retirement_exhausted": ("failing", {"retired_pages": 63}, "63 pages"),
    "sram_threshold_exceeded": ("failing", {"sram_threshold_exceeded": 1}, "SRAM"),
    "memory_unrepairable": ("failing", {"memory_unrepairable": 1}, "no spare"),
    "repair_pending": ("failing", {"repair_pending": 2}, "waits to be replaced"),
    "confidential_not_ready": ("failing", {"confidential_not_ready": 1}, "CUDA will not start"),
    "fabric_not_started": ("failing", {"fabric_state": 1}, "has not begun"),
    "fabric_failed": ("failing", {"fabric_status": 23}, "NVML error 23"),
    "fabric_unhealthy": ("failing", {"fabric_health": 0x49A}, "route, a wrong configuration"),
    "fabric_unfit": ("failing", {"fabric_summary": 2}, "unhealthy"),
    "fabric_limited": ("warning", {"fabric_summary": 3}, "limited capacity"),
    "fabric_in_progress": ("warning", {"fabric_state": 2}, "still joining"),
    "fabric_degraded": ("warning", {"fabric_health": 0x1A9}, "has degraded bandwidth."),
    "nvlink_down": ("warning", {"nvlinks_down": 2}, "that are down: 2."),
    "vgpu_unlicensed": ("warning", {"vgpu_unlicensed": 1}, "no licence"),
    "inforom_corrupt": ("warning", {"inforom_corrupt": 1}, "InfoROM"),
    "power_implausible": (
        "warning",
        {"power": 588, "power_limit": 35, "power_limit_default": 35, "clock_reasons": 0x4},
        "588 W cannot be true under a limit of 35 W",
    ),
    "clock_implausible": ("warning", {"sm_clock": 4000}, "4000 of 1410 MHz"),
    "temperature_implausible": ("warning", {"temperature": 150}, "150 °C"),
    "memory_overheating": ("warning", {"memory_temperature": 96}, "made for 95 °C"),
    "thermal_slowdown": ("warning", {"clock_reasons": 0x48, "temperature": 96}, "96 °C"),
    "power_brake": ("warning", {"clock_reasons": 0x88}, "345 of 1410 MHz"),
    "hardware_slowdown": ("warning", {"clock_reasons": 0x8}, "hardware slowdown"),
    "low_clock": ("warning", {**BUSY, "gpu_util": 90, "sm_clock": 704}, "704 of 1410 MHz"),
    "power_capped": ("ok", {**BUSY, "clock_reasons": 0x4}, "power limit"),
    "power_limit_lowered": ("ok", {"power_limit": 350}, "350 W, and its default 700 W"),
    "pcie_narrow": ("ok", {"pcie_width": 8}, "8 of 16 lanes"),
    "pcie_slow": ("ok", {**BUSY, "pcie_generation": 1}, "generation 1 of 5"),
    "ecc_corrected": ("ok", {"ecc_corrected": 12}, ": 12."),
    "rows_remapped": ("ok", {"remapped_corrected": 1, "remapped_uncorrected": 2}, ": 3."),
    "memory_implausible": ("ok", {"memory_used": "900GiB"}, "more memory"),
    "persistence_off": ("ok", {"persistence_mode": 0}, "is off"),
}
CAPPED = {**BUSY, "clock_reasons": 0x4, "power": 695}


def codes(verdict):
    return [finding.code for finding in verdict.findings]


def judged(gpu_sim, readings):
    for name, value in readings.items():
        setattr(gpu_sim.gpus[5], name, value)
    return health()[5]


def test_every_rule_has_a_case_and_a_line_in_the_manual():
    assert [rule.code for rule in RULES] == list(FINDINGS)
    assert all(f"`{code}`" in (ROOT / "docs/health.md").read_text() for code in FINDINGS)


@pytest.mark.parametrize("code", FINDINGS)
def test_rule(gpu_sim, code):
    status, readings, words = FINDINGS[code]
    verdict = judged(gpu_sim, readings)
    [finding] = verdict.findings
    assert (verdict.status, finding.code) == (status, code)
    assert finding.severity == status.replace("ok", "note")
    assert words in finding.message
    assert finding.action
    others = status if code == "confidential_not_ready" else "ok"  # That is the machine's state.
    assert [each.status for each in health()] == [others] * 5 + [status] + [others] * 2


@pytest.mark.parametrize(
    ("readings", "status"),
    [
        ({"clock_reasons": 0x20}, "warning"),
        ({"pcie_generation": 1, "sm_clock": 210}, "ok"),
        ({"pcie_replays": 900, "thermal_throttle_time": 500, "power_brake_time": 9}, "ok"),
        ({"clock_reasons": 0x1 | 0x2 | 0x10 | 0x100}, "ok"),
        ({**BUSY, "gpu_util": 89, "sm_clock": 210}, "ok"),
        ({**BUSY, "sm_clock": 705}, "ok"),
        ({**CAPPED, "sm_clock": 585}, "ok"),
        ({**CAPPED, "sm_clock": 210}, "warning"),
        ({**CAPPED, "sm_clock": 585, "power": 200}, "warning"),
        ({**BUSY, "sm_clock": 210, "sm_clock_max": None}, "ok"),
        ({"power": 850}, "ok"),  # Real cards overshoot.
        ({"power": 600, "power_limit": 200}, "ok"),  # A mean from before the limit was lowered.
        ({"fabric_health": 0x1AA, "retired_pages": 62, "vgpu_unlicensed": 0}, "ok"),
        ({"fabric_state": 1, "fabric_status": 3}, "ok"),
        ({"ecc_uncorrected": 2**32 - 1}, "ok"),  # All ones is no count.
    ],
    ids=str,
)
def test_at_the_edges(gpu_sim, readings, status):
    assert judged(gpu_sim, readings).status == status


MACHINES = [*sim.NODES, ROOT / "tests/cases/h100-580.json"]
MACHINES += [sim.Node(sim.GpuSpec(card, 1), "418.43") for card in sim.CARDS]


@pytest.mark.parametrize("gpu_sim", MACHINES, indirect=True)
def test_no_false_alarm(gpu_sim):
    for devices in (None, gpuprobe.physical_devices()):
        assert health(devices).status == "ok"


SHARED = ROOT.parent / "shared/machines"


@pytest.mark.parametrize(
    "gpu_sim", sorted([*SHARED.glob("*.xml"), *SHARED.glob("smi/*/q.txt")]), indirect=True
)
def test_no_alarm_on_a_real_machine(gpu_sim):
    assert health(gpuprobe.physical_devices()).status == "ok"


@pytest.mark.gpu_sim(sim.Node("GTX 1080 Ti"))
def test_it_says_what_it_could_not_check(gpu_sim):
    gpu_sim.fail("nvmlDeviceGetMaxClockInfo", "NO_PERMISSION")
    verdict = health()[0]
    assert verdict.unchecked["remap_failed"] == "This card or driver does not give remap_failed."
    assert "Insufficient Permissions" in verdict.unchecked["low_clock"]
    assert "thermal_slowdown" not in verdict.unchecked
    assert "not checked: " in str(verdict)


@pytest.mark.gpu_sim(sim.Node(["T4", "T4", "A100", "A100"]))
def test_what_was_not_checked_is_said_once(gpu_sim):
    report = health(gpuprobe.physical_devices())
    text = str(report)
    for code in {code for each in report for code in each.unchecked}:
        assert len(re.findall(rf"\b{code}\b", text)) == 1
    lines = [line.partition(":")[0] for line in text.splitlines()[4:]]
    assert lines == ["not checked", "not checked on NVML GPU 0, 1", "not checked on NVML GPU 2, 3"]


@pytest.mark.gpu_sim("single")
def test_a_check_that_needs_root_says_so(gpu_sim):
    gpu_sim.fail("nvmlDeviceGetSramEccErrorStatus", "NO_PERMISSION")
    with pytest.raises(gpuprobe.AccessError) as caught:
        gpuprobe.device(0).read("sram_threshold_exceeded")
    report = health()
    for text in str(caught.value), report[0].unchecked["sram_threshold_exceeded"]:
        assert ("root" in text, "/dev/nvidia" in text) == (True, False)
    assert (report.status, "sram_threshold_exceeded (needs root)" in str(report)) == ("ok", True)


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize(
    ("stronger", "weaker"),
    [
        ("remap_pending", "rows_remapped"),
        ("ecc_uncorrected", "ecc_corrected"),
        ("remap_failed", "remap_pending"),
        ("memory_unrepairable", "recovery_action"),
        ("recovery_action", "ecc_uncorrected"),
        ("power_brake", "power_limit_lowered"),
        ("power_brake", "low_clock"),
        ("fabric_in_progress", "nvlink_down"),
    ],
)
def test_advice_does_not_disagree(gpu_sim, stronger, weaker):
    card, actions = gpu_sim.gpus[0], []
    for code in weaker, stronger:
        for name, value in FINDINGS[code][1].items():
            setattr(card, name, value)
        actions.append({each.code: each.action for each in health()[0].findings})
    alone, together = actions
    assert together[weaker] == together[stronger] != alone[weaker]


def test_each_warning_has_its_word_in_the_table():
    warnings = [rule.code for rule in RULES if rule.severity == "warning"]
    words = {c: health_mark("warning", [c]) for c in [*warnings, "sensor_failed", "check_failed"]}
    assert "warning" not in words.values()
    throttled = [code for code, word in words.items() if word == "throttled"]
    assert throttled == ["thermal_slowdown", "power_brake", "hardware_slowdown", "low_clock"]


@pytest.mark.parametrize("is_listed", [False, True])
def test_lost_and_hung_gpus_fail_alone(gpu_sim, is_listed):
    if is_listed:
        gpuprobe.devices()
    gpu_sim.gpus[1].lost = True
    gpu_sim.gpus[2].hang()
    gpu_sim.gpus[3].fail(None, "UNKNOWN")
    report = health(timeout=3)
    assert [codes(each) for each in report] == [[], ["lost"], ["not_answering"], ["lost"]] + [
        []
    ] * 4
    assert report.status == report[2].status == "failing"
    assert len(report[2].unchecked) == len(RULES)
    assert "NVML GPU 2" in str(report)
    assert json.loads(json.dumps(report[1].to_dict(), allow_nan=False))["nvml_index"] == 1
    gpu_sim.gpus[1].lost = False
    for gpu in gpu_sim.gpus:
        gpu.heal()
    wait_until(lambda: health().status == "ok")


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        ("TIMEOUT", "failing", "not_answering"),
        ("RESET_REQUIRED", "failing", "lost"),
        ("OPERATING_SYSTEM", "failing", "unreadable"),
        ("NO_PERMISSION", "ok", "nothing_checked"),
    ],
)
def test_a_gpu_that_gives_nothing_says_so(gpu_sim, error, status, code):
    gpu = gpuprobe.device(0)
    gpu_sim.gpus[0].fail(None, error)
    [verdict] = health(gpu)
    assert (verdict.status, codes(verdict)) == (status, [code])


@pytest.mark.gpu_sim("mig")
def test_a_slice_answers_for_its_parent(gpu_sim):
    gpu_sim.gpus[1].remap_pending = 1
    report = health()
    assert all(each.device.parent for each in report)
    assert [codes(each) for each in report] == [["remap_pending"]] * 2


def test_it_only_reads_and_goes_by_cuda_ordinals(gpu_sim, visible):
    visible("6,2")
    gpu_sim.gpus[2].remap_failed = 1
    report = pickle.loads(pickle.dumps(health()))
    assert (report[0].status, report[1].status) == ("ok", "failing")
    assert all("Get" in name or "Init" in name for name in gpu_sim.call_counts())


def test_sampled_health_follows_the_gpus(gpu_sim):
    def report():
        return [assess_sampled(gpu, sampler.last_readings(gpu)) for gpu in sampler.devices]

    with BudgetedSampler(HEALTH_METRICS, 0.01, devices=[0, 1]) as sampler:
        gpu_sim.gpus[0].hang()
        gpu_sim.gpus[1].clock_reasons = 0x80
        wait_until(lambda: [*map(codes, report())] == [["not_answering"], ["power_brake"]])
        gpu_sim.gpus[0].heal()
        wait_until(lambda: report()[0].status == "ok")
    wait_until(lambda: sampler.last_readings(gpuprobe.device(0))["temperature"].is_late)


def test_a_fault_in_the_gravest_checks_is_no_all_clear(gpu_sim):
    gpu_sim.gpus[0].ecc_uncorrected = 2
    gpu_sim.gpus[0].fail("nvmlDeviceGetFieldValues", "UNKNOWN")
    gpu_sim.gpus[1].fail("nvmlDeviceGetMaxPcieLinkWidth", "UNKNOWN")
    gpu_sim.gpus[2].fail("nvmlDeviceGetFieldValues", "INVALID_ARGUMENT")
    report = health(range(3), timeout=60)
    assert [codes(each) for each in report] == [["check_failed"], [], []]
    assert report.to_dict()["status"] == "warning"


def test_health_tells_of_impossible_figures(gpu_sim):
    gpu_sim.gpus[0].temperature = 511
    [finding] = gpuprobe.health(0)[0].findings
    assert (finding.code, "temperature" in finding.message) == ("impossible_reading", True)
