"""A recording's columns. docs/recording.md documents them as a stable format."""

from ._catalog import CATALOG

TIME = "time_s"
UNIX_TIME = "unix_time_s"  # It follows the columns of METRICS.
IDENTITY = ("cuda_ordinal", "nvml_index", "uuid", "name")
# Every recording has these. Columns may be added after them, and never renamed, moved or given
# other units.
METRICS = ("memory_used", "memory_total", "gpu_util", "power", "energy", "temperature")

_SUFFIXES = {
    "bytes": "_bytes",
    "bytes/s": "_bytes_per_second",
    "percent": "_percent",
    "W": "_watts",
    "J": "_joules",
    "°C": "_celsius",
    "MHz": "_mhz",
    "s": "_seconds",
}
COLUMNS = {name: name + _SUFFIXES.get(metric.unit, "") for name, metric in CATALOG.items()}
