"""A notebook, run by a real kernel."""

import base64

import pytest

import gpuprobe

SETUP = """
%load_ext gpuprobe
import time, gpuprobe
with gpuprobe.Sampler("power", devices=0) as sampler, gpuprobe.measure(0) as m:
    with gpuprobe.Timeline(devices=0) as timeline, gpuprobe.span("<b>step</b>"):
        time.sleep(0.2)
snap, history, summary = gpuprobe.snapshot(), sampler.history(), timeline.summary()
"""
# By cell: something that its table has.
TABLES = {
    "m": "Peak memory",
    "summary": "&lt;b&gt;step&lt;/b&gt;",
    "summary['<b>step</b>']": "Count",
    "snap": "memory_used",
    "gpuprobe.health()": "Status",
    "gpuprobe.memory_report()": "this process",
    "gpuprobe.topology()": "NV18",
}
PLOTS = ["history.plot()", "timeline.plot()"]
# By what has been typed: what Tab offers.
COMPLETIONS = {
    'snap["memory_': {name for name in gpuprobe.METRICS if name.startswith("memory_")},
    'summary["': {"<b>step</b>"},
    'history["': {"time", "power"},
    'gpuprobe.CATALOG["': {*gpuprobe.CATALOG},
    'gpuprobe.device(0).read("': {*gpuprobe.CATALOG},
    "gpuprobe.measure(0, metrics=['power', 'tensor_": {"tensor_active"},
    'print("tensor_': set(),
    "gpuprobe.memory_r": {"memory_report"},
}


@pytest.mark.slow
def test_tables_plots_and_completion(gpu_sim, tmp_path, monkeypatch):
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))  # Away from the user's profile and kernels.
    # A figure shows once, whether or not pyplot has been used.
    sources = [SETUP, *TABLES, *PLOTS, "%matplotlib inline", *PLOTS]
    notebook = new_notebook(cells=[*map(new_code_cell, sources)])
    client = NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    with client.setup_kernel():
        assert client.km.ip == "127.0.0.1"
        for number, cell in enumerate(notebook.cells):
            client.execute_cell(cell, number)
        for typed, names in COMPLETIONS.items():
            matches = client.wait_for_reply(client.kc.complete(typed))["content"]["matches"]
            assert {each.lstrip(".") for each in matches} == names, typed
    for cell in notebook.cells:
        if cell.source in TABLES:
            [output] = cell.outputs
            assert TABLES[cell.source] in output.data["text/html"].partition("<table")[2]
        elif cell.source in PLOTS:
            [output] = cell.outputs
            assert base64.b64decode(output.data["image/png"]).startswith(b"\x89PNG")
