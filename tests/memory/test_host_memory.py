"""The host's memory, from stand-ins for /proc and /sys."""

import pytest
from support import GIB

from gpuprobe._memory import host


def v1(folder, limit, usage, cache=0):
    stat = f"cache 9\nactive_file 9\ntotal_inactive_file {cache * GIB}\ntotal_active_file 0\n"
    files = {"limit_in_bytes": limit * GIB, "usage_in_bytes": usage * GIB, "stat": stat}
    return {f"sys/fs/cgroup/memory/{folder}/memory.{name}": text for name, text in files.items()}


def v2(folder, limit, usage, cache=0):
    half = cache * GIB // 2
    stat = f"file {usage * GIB}\nshmem {GIB}\ninactive_file {half}\nactive_file {half}\n"
    files = {"max": limit * GIB if limit else "max", "current": usage * GIB, "stat": stat}
    return {f"sys/fs/cgroup/{folder}/memory.{name}": text for name, text in files.items()}


@pytest.fixture
def host_with(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUPROBE_SYSFS", str(tmp_path / "sys"))
    monkeypatch.setattr(host, "_PROC", str(tmp_path / "proc"))

    def read(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return host.host_memory()

    return read


@pytest.mark.parametrize(
    ("cgroups", "files", "used", "limit"),
    [
        ("0::/", v2("", 64, 60, cache=20), 40, 64),
        ("0::/job/step", v2("job", 64, 60) | v2("job/step", 32, 10), 60, 64),
        ("0::/job/step", v2("job", 64, 20) | v2("job/step", 32, 10), 10, 32),
        ("0::/job/step", v2("job", 64, 20) | v2("job/step", None, 10), 20, 64),
        ("0::/job", v2("job", None, 10), 100, 512),
        ("0::/job", v2("job", 500, 10), 100, 512),  # The host would run out first.
        ("0::/../other", v2("", 64, 60), 100, 512),
        ("5:cpu:/a\n4:memory:/job\n0::/", v1("job", 64, 60, cache=20) | v1("a", 8, 8), 40, 64),
        ("4:memory:/docker/abc", v1("", 64, 60), 60, 64),  # Its own cgroup is the mount.
        ("4:memory:/job", v1("job", 2**33 - 1, 60), 100, 512),
        ("0::/", v2("", 64, 60) | {"sys/fs/cgroup/memory.current": "?"}, 100, 512),
    ],
)
def test_the_nearest_limit(host_with, cgroups, files, used, limit):
    meminfo = f"MemTotal:  {512 << 20} kB\nMemFree:  1 kB\nMemAvailable:  {412 << 20} kB"
    found = host_with({"proc/self/cgroup": cgroups, "proc/meminfo": meminfo, **files})
    assert found == (used * GIB, limit * GIB)


def test_nothing_to_read(host_with):
    assert host_with({}) is None
