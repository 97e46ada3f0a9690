"""CUDA_VISIBLE_DEVICES: the pure function, and the same cases through the whole stack."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import VISIBLE_CASES, ask_libcuda

import gpuprobe
from gpuprobe import sim
from gpuprobe.visible import Gpu, Slice, translate

NODES = VISIBLE_CASES["nodes"]
every_case = pytest.mark.parametrize(
    "case", VISIBLE_CASES["cases"], ids=lambda case: f"{case['node']}-{case['value']!a}"
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def driver_of(node):
    return node.get("driver", "580.95.05")


def gpus_of(node):
    return [
        Gpu(
            index,
            "" if gpu.get("lost") else gpu["uuid"],
            [Slice(s["slot"], s["uuid"], s["gi"], s["ci"]) for s in gpu["mig"]]
            if "mig" in gpu
            else None,
        )
        for index, gpu in enumerate(node["gpus"])
    ]


def simulated(node):
    def spec(gpu):
        slices = [sim.SliceSpec(s["gi"], s["ci"], uuid=s["uuid"]) for s in gpu.get("mig", ())]
        return sim.GpuSpec(sim.CARDS[gpu["name"]], 0, slices or None, gpu["uuid"], gpu["minor"])

    return sim.Node([spec(gpu) for gpu in node["gpus"]], driver_of(node))


def uuid_at(node, place):
    if isinstance(place, int):
        return node["gpus"][place]["uuid"]
    return node["gpus"][place[0]]["mig"][place[1]]["uuid"]


@every_case
def test_pure_function(case):
    node = NODES[case["node"]]
    order = case.get("env", {}).get("CUDA_DEVICE_ORDER")
    result = translate(case["value"], gpus_of(node), int(driver_of(node)[:3]), order=order)
    assert result.devices == [tuple(p) if isinstance(p, list) else p for p in case["expected"]]


@pytest.mark.slow
@every_case
def test_public_api_and_simulated_libcuda(case, monkeypatch):
    node = NODES[case["node"]]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in {"CUDA_VISIBLE_DEVICES": case["value"], **case.get("env", {})}.items():
        if value is not None:
            monkeypatch.setenv(name, value)
    uuids = [uuid_at(node, place) for place in case["expected"]]
    indices = [place if isinstance(place, int) else place[0] for place in case["expected"]]

    with sim.Simulation(simulated(node)) as machine:
        for gpu, described in zip(machine.gpus, node["gpus"], strict=True):
            gpu.lost = described.get("lost", False)
        ordinals = range(gpuprobe.device_count())
        assert [gpuprobe.get_device_uuid(i) for i in ordinals] == uuids
        assert [gpuprobe.device_id_to_physical_device_id(i) for i in ordinals] == indices
        assert ask_libcuda() == [uuid[4:] for uuid in uuids]


EIGHT = gpus_of(NODES["8same"])
orders = st.lists(st.integers(0, 7), unique=True)
noise = st.text(st.sampled_from("0123456789,,, -+GPUMIf6\t²x")) | st.text()


@seeded
@given(orders)
def test_indices_and_uuids_select_alike(order):
    assert translate(",".join(map(str, order)), EIGHT, 580).devices == order
    assert translate(",".join(EIGHT[i].uuid[:12] for i in order), EIGHT, 580).devices == order


@seeded
@given(orders, st.sampled_from(["-1", "8", "x", "GPU-ff"]), noise)
def test_nothing_counts_after_an_invalid_entry(order, invalid, rest):
    assume(order or invalid != "GPU-ff")  # Standing first, it is a valid start of a UUID.
    result = translate(",".join([*map(str, order), invalid, rest]), EIGHT, 580)
    assert result.devices == order
    assert f"entry {len(order) + 1} ({invalid!r})" in result.problem


@seeded
@given(noise)
def test_any_text_gives_distinct_devices_or_a_reason(value):
    result = translate(value, EIGHT, 580)
    assert len(set(result.devices)) == len(result.devices)
    assert set(result.devices) <= set(range(8))
    assert (result.problem is None) == (len(result.devices) == len(result.entries))


def test_numbers_beyond_the_limit_of_int():
    assert translate("0" * 50_000 + "3," + "9" * 50_000, EIGHT, 580).devices == [3]


def test_mig_by_index_by_instance_and_without_slices():
    gpus = gpus_of(NODES["mig570"])
    assert translate("1", gpus, 570).devices == [(1, 0), (1, 1)]
    assert translate("0", gpus, 570).devices == [0]
    assert translate(f"MIG-{gpus[1].uuid}/2/1", gpus, 570).devices == [(1, 2)]
    result = translate(None, [Gpu(0, "GPU-a", []), Gpu(1, "GPU-b")], 570)
    assert result.devices == [1]
    assert "MIG hides NVML GPU 0" in result.problem
