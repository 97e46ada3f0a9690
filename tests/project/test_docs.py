"""The manual's examples, run on the simulator, and its links."""

import re
import sys

import pytest
from manual import PAGES, RECIPES, examples, words
from support import ROOT, run

# Each recipe is a program of its own, which distributed/test_recipes.py runs.
TEXTS = {page.name: page.read_text() for page in PAGES if page != RECIPES}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if examples(text, "python")])
def test_python_examples(gpu_sim, name, tmp_path):
    """A page's examples are one program."""
    blocks = examples(TEXTS[name], "python")
    (tmp_path / "test_page.py").write_text("print(end='\\0')\n".join(code for code, _ in blocks))
    outputs = run(sys.executable, "test_page.py", cwd=tmp_path).stdout.split("\0")
    for (_, claimed), output in zip(blocks, outputs, strict=True):
        assert claimed is None or words(output) == words(claimed), output
    if "def test_" in TEXTS[name]:
        run(sys.executable, "-m", "pytest", "test_page.py", cwd=tmp_path)


COMMANDS = {
    line: claimed if len(block.splitlines()) == 1 else None
    for text in TEXTS.values()
    for block, claimed in examples(text, "sh")
    for line in block.splitlines()
    if re.match(r"(\w+=\S* )?(python -m )?gpuprobe", line)
}


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_commands(gpu_sim, visible, command, tmp_path):
    visible("4,5")
    seconds = 1.2 if "record" in command else 0  # Or its summary would say "too short".
    (tmp_path / "train.py").write_text(f"import time; print('trained'); time.sleep({seconds})")
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    script = f"PATH={sys.prefix}/bin:$PATH; exec 2>&1; {command}"
    output, claimed = run("sh", "-c", script, cwd=tmp_path).stdout, COMMANDS[command]
    assert output
    assert claimed is None or words(output) == words(claimed), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_it_names_exist(page):
    named = re.findall(
        r"`((?:tests|tools|csrc|gpuprobe|benchmarks|\.ci)/[\w./-]*)", page.read_text()
    )
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
