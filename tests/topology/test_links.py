"""Links between GPUs, on each wiring, and with GPUs that are sick."""

import json
import pickle
from dataclasses import replace

import pytest
from support import ROOT, cli

import gpuprobe
from gpuprobe import Link, sim, topology

LINKED = sim.Wiring(nvlinks=["switch"] * 18, pcie={0: "SYS", 1: "SYS"})
FIXED = "CpuAffinity MemoryAffinity NumaNodeId TopologyCommonAncestor P2PStatus NvLinkRemotePciInfo"


def cells(found, row=0):
    return " ".join(str(found.link(row, other)) for other in found.devices)


def two(*wirings, **readings):
    return sim.Simulation(sim.Node([sim.GpuSpec("H100", **readings)] * 2, wiring=wirings))


@pytest.mark.parametrize(
    ("node", "row", "is_linked"),
    [
        ("h100", "X" + " NV18" * 7, True),
        ("pairs", "X NV12 NODE NODE SYS SYS SYS SYS", False),
        ("pcie", "X PIX NODE NODE SYS SYS SYS SYS", False),
        ("grace", "X NV18 NV18 NV18", True),
        ("old-driver", "X NV6", True),
        ("mixed", "X PIX", False),
        ("single", "X", True),
    ],
)
def test_each_wiring(node, row, is_linked):
    with sim.Simulation(node):
        found = topology()
        assert (cells(found), found.all_nvlinked()) == (row, is_linked)
        assert not any(found.errors)
        assert gpuprobe.health().status == "ok"


@pytest.mark.gpu_sim("pairs")
def test_an_integer_is_a_cuda_ordinal(gpu_sim, visible):
    visible("5,2,4")
    found = topology()
    assert cells(found) == "X SYS NV12"
    assert found.link(0, gpu_sim.gpus[4].uuid) == Link(12, "PIX", True)
    assert found.link(0, 1) == Link(0, "SYS", False)
    assert found.all_nvlinked([0, 2]) and not found.all_nvlinked([0, 1])
    assert (found.numa_nodes[0], found.numa_nodes[1]) == (1, 0)
    assert list(found.nics) == ["mlx5_2", "mlx5_1", "mlx5_2"]
    with pytest.raises(gpuprobe.DeviceNotFoundError, match="cuda:0, cuda:1, cuda:2"):
        found.link(0, 3)
    with pytest.raises(TypeError, match="list of devices"):
        found.all_nvlinked(0)


def test_links_that_are_up_do_not_prove_a_pair():
    with two(replace(LINKED, no_nvlink=[1]), replace(LINKED, no_nvlink=[0])):
        assert gpuprobe.device(0).read("nvlinks_up") == 18
        assert topology().link(0, 1) == Link(0, "SYS", True)


@pytest.mark.parametrize("error", ["NOT_SUPPORTED", "UNKNOWN"])
def test_what_the_driver_does_not_tell_is_not_linked(error):
    with two(LINKED, LINKED) as machine:
        machine.fail("nvmlDeviceGetP2PStatus", error)
        found = topology()
        assert found.link(0, 1) == Link(None, "SYS", None)
        assert (cells(found), found.all_nvlinked()) == ("X ?", False)
        assert bool(found.link(0, 1).error) == (error == "UNKNOWN")


def test_a_failed_question_is_asked_again():
    with two(LINKED, LINKED) as machine:
        machine.fail("nvmlDeviceGetP2PStatus", "UNKNOWN")
        assert not topology().all_nvlinked()
        machine.heal()
        assert topology().all_nvlinked()


@pytest.mark.parametrize("lacks", ["the count", "the ends"])
def test_a_switch_is_found_by_its_count_or_by_its_ends(lacks):
    with two(LINKED, LINKED, nvlinks_to_switch=None if lacks == "the count" else 18) as machine:
        if lacks == "the ends":
            machine.fail("nvmlDeviceGetNvLinkRemotePciInfo", "NOT_SUPPORTED")
        assert topology().link(0, 1).nvlinks == 18


def test_a_bridge_that_uses_some_links_is_healthy():
    with sim.Simulation(sim.Node(["H100"] * 2, wiring="pairs")):
        assert gpuprobe.device(0).read("nvlinks_down") == 6
        assert topology().link(0, 1).nvlinks == 12
        assert not gpuprobe.health()[0].findings


def test_links_that_go_down_show_at_once(gpu_sim):
    assert topology().all_nvlinked()
    gpu_sim.gpus[1].nvlinks_down = 2
    gpu_sim.gpus[2].nvlinks_down = 18
    assert cells(topology()).startswith("X NV16 NODE NV18")
    gpu_sim.gpus[2].nvlinks_down = 0
    assert topology().all_nvlinked()


def test_fixed_facts_are_asked_once(gpu_sim):
    first = topology().to_dict()
    before = gpu_sim.call_counts()
    assert all(gpu_sim.calls(f"nvmlDeviceGet{name}") for name in FIXED.split())
    assert topology().to_dict() == first
    assert gpuprobe.device(7).cpus == frozenset(range(48, 96))
    asked = {name for name, count in gpu_sim.call_counts().items() if count != before.get(name)}
    assert asked <= {
        f"nvmlDeviceGet{name}" for name in ("NvLinkState", "FieldValues", "MemoryInfo_v2")
    }


@pytest.mark.parametrize("node", ["h100", "pcie"])
@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("error", [gpuprobe.GpuLostError, gpuprobe.DriverTimeoutError])
def test_a_sick_gpu_spoils_only_its_own_links(node, is_known, error):
    with sim.Simulation(node) as machine:
        gpuprobe.devices()
        if is_known:
            topology()
        if error is gpuprobe.GpuLostError:
            machine.gpus[3].lost = True
        else:
            machine.gpus[3].hang()
        found = topology(timeout=1.5)
        assert [type(each) for each in found.errors if each] == [error]
        assert cells(found, 3) == " ".join("?" * 8)
        assert cells(found).count("?") == 1
        assert isinstance(found.link(0, 3).error, error)
        assert not found.all_nvlinked()
        assert found.all_nvlinked([0, 1, 2, 4]) == (node == "h100")
        assert str(found.errors[3]) in str(found)


@pytest.mark.gpu_sim("mig")
def test_a_slice_is_where_its_parent_is(gpu_sim):
    whole, parent = gpuprobe.physical_devices()
    one, other = (gpuprobe.device(part.uuid) for part in gpu_sim.gpus[1].slices[:2])
    found = topology([whole, one, other])
    assert found.link(whole, one) == Link(0, "PIX", False)
    assert found.link(one, other) == Link(0, "X", False)
    assert not found.all_nvlinked([one, other])
    assert one.cpus == parent.cpus == frozenset(range(48))
    assert not any(each.findings for each in gpuprobe.health([whole, one]))


@pytest.mark.gpu_sim("grace")
def test_on_grace_the_node_is_the_one_with_cpus(gpu_sim):
    assert [gpu.numa_node for gpu in gpuprobe.devices()] == [0, 0, 1, 1]
    assert len({gpu.fabric for gpu in gpuprobe.devices()} - {None}) == 1


@pytest.mark.parametrize(
    ("wiring", "nodes", "cell"),
    [
        (sim.Wiring(cpus=range(8), numa_nodes=[0, 1]), [0, 1], "0-1"),
        (sim.Wiring(cpus=range(8)), [0, 3], "0,3"),  # The driver names none.
        (sim.Wiring(cpus=range(4), numa_nodes=[0, 1, 2], own_numa_node=1), [0], "0"),
    ],
)
def test_every_near_node_of_the_host_is_shown(tmp_path, monkeypatch, wiring, nodes, cell):
    for node, cpus in enumerate(["0-3", "", "", "4-7"]):
        (folder := tmp_path / f"devices/system/node/node{node}").mkdir(parents=True)
        (folder / "cpulist").write_text(cpus)
    (tmp_path / "class/net/eth0/device").mkdir(parents=True)
    (tmp_path / "class/net/eth0/device/numa_node").write_text(str(nodes[-1]))
    with sim.Simulation(sim.Node(["H100"], wiring=[wiring])), monkeypatch.context() as patch:
        patch.setenv("GPUPROBE_SYSFS", str(tmp_path))
        found = topology()
    assert found.to_dict()["devices"][0]["near_numa_nodes"] == nodes
    assert str(found).split()[-2:] == [cell, "eth0"]


@pytest.mark.gpu_sim("pairs")
def test_a_node_without_cpus_is_passed_over_even_if_it_is_first():
    wiring = sim.Wiring(cpus=[4], numa_nodes=[5, 0, 1], own_numa_node=0)
    with two(wiring, sim.Wiring()):
        assert [gpu.numa_node for gpu in gpuprobe.devices()] == [5, None]
        assert gpuprobe.device(1).cpus is None


@pytest.mark.parametrize("readings", [{"fabric_state": 2}, {"fabric_status": 999}])
def test_a_fabric_counts_once_it_is_joined(readings):
    wiring = replace(LINKED, fabric=("12345678-0000-0000-0000-00000000abcd", 7))
    with two(wiring, LINKED, **readings) as machine:
        assert gpuprobe.device(0).fabric is None
        for gpu in machine.gpus:
            gpu.fabric_state, gpu.fabric_status = 3, 0
        assert gpuprobe.device(0).fabric == gpuprobe.Fabric(*wiring.fabric)
        assert gpuprobe.device(1).fabric is None  # Its cluster is all zeros.


@pytest.mark.gpu_sim("pairs")
def test_the_command_and_the_pickle(gpu_sim):
    found = topology()
    assert json.loads(cli("topology", "--json").stdout) == found.to_dict()
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert cli("topology", "-d", "0,1,2,4").stdout in (ROOT / "docs/topology.md").read_text()
    gpu_sim.gpus[1].lost = True
    assert "cuda:0  X       ?       NODE" in cli("topology", status=1).stdout


@pytest.mark.parametrize("node", ["h100", "pairs", "pcie", "grace", "mig", "mixed"])
def test_a_capture_keeps_the_wiring(node, tmp_path):
    def seen():
        found = topology(gpuprobe.physical_devices())
        plain = found.to_dict()
        near = [(each["cpus"], each["numa_node"], each["nic"]) for each in plain["devices"]]
        return plain["links"], near, [fabric and fabric.clique for fabric in found.fabrics]

    with sim.Simulation(node):
        before, fabric = seen(), gpuprobe.physical_devices()[0].fabric
        cli("capture", "-o", tmp_path / "machine.json")
    assert not fabric or fabric.cluster not in (tmp_path / "machine.json").read_text()
    with sim.Simulation(tmp_path / "machine.json"):
        assert seen() == before


@pytest.mark.gpu_sim(ROOT / "tests/cases/capture-v1.json")
def test_a_capture_without_wiring_knows_none(gpu_sim):
    assert {*topology(gpuprobe.physical_devices()).cpus} == {None}


@pytest.mark.parametrize(
    ("wiring", "words"),
    [
        ("ring", "one of nvswitch"),
        ([sim.Wiring()] * 2, "each of the 1 GPUs"),
        ([sim.Wiring(nvlinks=[1])], "A GPU in a Wiring is 0 to 0"),
        ([sim.Wiring(cpus=[-1])], "A CPU"),
        ([sim.Wiring(pcie={0: "FAR"})], "Choose from: PIX"),
        ([sim.Wiring(nic="../x")], "network card"),
    ],
)
def test_a_wrong_wiring_is_refused(wiring, words):
    with pytest.raises(ValueError, match=words):
        sim.Node(["H100"], wiring=wiring)


def test_the_nearest_card_in_a_tree_as_linux_has_it(gpu_sim, tmp_path, monkeypatch):
    root = "devices/pci0000:15/0000:15:01.0"
    places = {
        "bus/pci/devices/0000:18:00.0": f"{root}/0000:16:00.0/0000:17:00.0/0000:18:00.0",
        "class/net/eth0/device": "devices/pci0000:80/0000:80:01.0/0000:81:00.0",
        "class/net/eth1/device": "devices/pci0000:15/0000:15:02.0/0000:20:00.0",
        "class/net/eth2/device": f"{root}/0000:16:00.0/0000:17:01.0/0000:19:00.0",
    }
    for link, target in places.items():
        (tmp_path / target).mkdir(parents=True)
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "class/net/eth0/device/numa_node").write_text("1\n")
    (tmp_path / "class/net/eth1/device/numa_node").write_text("-1\n")
    monkeypatch.setenv("GPUPROBE_SYSFS", str(tmp_path))
    assert list(topology([0, 1, 7]).nics) == ["eth2", None, "eth0"]
