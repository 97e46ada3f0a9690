"""The manual's examples, run on the simulator, and its links."""

import re
import sys

import pytest
from support import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(gpu_sim, page, tmp_path):
    """A page's examples are one program."""
    code = "\n".join(blocks(page, "python"))
    (tmp_path / "test_page.py").write_text(code)
    run(sys.executable, *["-m", "pytest"] * ("def test_" in code), "test_page.py", cwd=tmp_path)


COMMANDS = [
    line
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if line.startswith(("gpuprobe", "python -m gpuprobe"))
]


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(gpu_sim, visible, command, tmp_path):
    visible("4,5")
    (tmp_path / "train.py").write_text("print('trained')")
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    assert run("sh", "-c", f"PATH={sys.prefix}/bin:$PATH; {command}", cwd=tmp_path).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
