"""GPU metrics for Prometheus, under dcgm-exporter's names. It needs `gpuprobe[prometheus]`."""

from ._collector import Collector

__all__ = ["Collector"]
