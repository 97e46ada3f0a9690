"""`topo -m`, without the network cards."""

from __future__ import annotations

from .... import _core
from ...._devices.placement import NEAR
from ...._devices.sysfs import cpus_by_node, format_cpus
from ...._topology.links import Interconnect
from ...._waiting.steps import run
from ._gpus import Gpus
from ._views import Output

# Scripts find the end of the matrix by these lines, so they are nvidia-smi's to the byte.
_LEGEND = """
Legend:

  X    = Self
  SYS  = {through} PCIe as well as the SMP interconnect between NUMA nodes (e.g., QPI/UPI)
  NODE = {through} PCIe as well as the interconnect between PCIe Host Bridges within a NUMA node
  PHB  = {through} PCIe as well as a PCIe Host Bridge (typically the CPU)
  PXB  = {through} multiple PCIe bridges (without traversing the PCIe Host Bridge)
  PIX  = {through} at most a single PCIe bridge
  NV#  = {through} a bonded set of # NVLinks""".format(through="Connection traversing")


def matrix(gpus: Gpus) -> Output:
    interconnect = run(Interconnect(gpus.chosen, NEAR).reading(gpus.reading))
    placement, nodes = interconnect.placement, cpus_by_node()
    labels = {
        gpu: f"GPU{_core.last_index(gpu)}" for gpu in gpus.chosen if gpu not in interconnect.errors
    }
    headings = "\t".join([*labels.values(), "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])
    lines, problems = [f"\t\x1b[4m{headings}\x1b[0m"], [*interconnect.errors.values()]
    for gpu, label in labels.items():
        links = [interconnect.between(gpu, other) for other in labels]
        problems += [link.error for link in links if link.error]
        cells = [{"X": " X ", "?": "N/A"}.get(str(link), str(link)) for link in links]
        cpus = placement.cpus_in_cpuset(gpu) or placement.cpus(gpu)
        its_nodes = placement.numa_nodes(gpu) or placement.host_nodes(gpu, nodes)
        near = cpus and format_cpus(cpus), format_cpus(its_nodes) or None, ""
        places = (*near, placement.own_numa_node(gpu))
        lines.append("\t".join([label, *cells, *("N/A" if x is None else str(x) for x in places)]))
    return [*lines, *_LEGEND.split("\n")], problems
