"""An sdist, a wheel built from it and a git URL each install and run the README's example."""

import re
import sys
import tarfile
import zipfile

import pytest
from support import ROOT, run, unavailable
from unoptimised import UNOPTIMISED

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is made from the sdist, and not from the checkout, and has passed auditwheel."""
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "tools/build-wheel", folder, env={"PYTHON": sys.executable})
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_installs_and_runs(built, source, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        unavailable("a git checkout")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python, gpuprobe = tmp_path / "env/bin/python", tmp_path / "env/bin/gpuprobe"
    requirement = built.get(source, f"git+{ROOT.as_uri()}")
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-cache-dir", "--no-compile", requirement, env=UNOPTIMISED)
    assert run(gpuprobe, "sim", "--", python, "-c", EXAMPLE).stdout.startswith("605.5 W, ok\n")


def test_what_they_hold(built):
    assert re.search(r"-manylinux[^-]+\.whl$", built["wheel"].name)
    wheel = zipfile.ZipFile(built["wheel"]).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in wheel} == {"gpuprobe"}
    assert {"gpuprobe/py.typed", "gpuprobe/_core.pyi"} <= set(wheel)
    simulated = {name for name in wheel if re.search(r"/lib[^/]*\.so", name)}
    assert simulated == {
        "gpuprobe/_simulated/nvml/libnvidia-ml.so.1",
        "gpuprobe/_simulated/cuda/libcuda.so.1",
    }
    assert any(name.endswith("/NOTICE") for name in wheel)
    with tarfile.open(built["sdist"]) as sdist:
        assert not [name for name in sdist.getnames() if re.search(r"nvml\.h$|\.so|\.deb$", name)]
