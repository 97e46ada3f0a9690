"""A wheel built from the sdist, and a git URL, each install and run the README's example."""

import re
import sys
import tarfile
import zipfile

import pytest
from support import ROOT, UNOPTIMISED, run, unavailable

pytestmark = pytest.mark.slow

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is made from the sdist, and not from the checkout, and has passed auditwheel."""
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "tools/build-wheel", folder, env={**UNOPTIMISED, "PYTHON": sys.executable})
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


def install(requirement, folder, *options):
    """Gives the Python of a new environment that has it."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python = folder / "env/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-cache-dir", "--no-compile", *options, requirement, env=UNOPTIMISED)
    return python


def check_example(python):
    done = run(python.with_name("gpuprobe"), "sim", "--", python, "-c", EXAMPLE)
    assert done.stdout.startswith("605.5 W, ok\n")


def test_the_wheel_installs_and_runs(built, tmp_path):
    check_example(install(built["wheel"], tmp_path))


def test_a_git_url_installs_and_can_link_nvml(gpu_sim, tmp_path):
    if not (ROOT / ".git").exists():
        unavailable("a git checkout")
    defines = "GPUPROBE_LINK_NVML=ON", f"GPUPROBE_NVML={gpu_sim.library}"
    options = (f"-Ccmake.define.{each}" for each in defines)
    python = install(f"git+{ROOT.as_uri()}", tmp_path, *options)
    check_example(python)
    code = """if True:
        import gpuprobe
        print("libnvidia-ml" in open("/proc/self/maps").read(), gpuprobe.device_count())
    """
    assert run(python, "-c", code, env={"GPUPROBE_NVML_LIBRARY": None}).stdout == "True 8\n"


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
