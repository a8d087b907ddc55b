from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))
GPU_NOTEBOOK = NOTEBOOKS[0].with_name("5_check_your_gpu.ipynb")


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_notebooks_have_the_same_install_cell_and_no_stored_outputs():
    cell_lists = [get_code_cells(nbformat.read(path, 4)) for path in NOTEBOOKS]
    assert len({cells[0].source for cells in cell_lists}) == 1
    assert not any(cell.outputs for cells in cell_lists for cell in cells)


@pytest.mark.notebook
@pytest.mark.parametrize("path", sorted({*NOTEBOOKS} - {GPU_NOTEBOOK}), ids=lambda path: path.stem)
def test_notebook_runs_in_an_empty_directory_and_ends_with_a_figure(path, tmp_path):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook).execute(cwd=tmp_path)
    install_cell, *_, last_cell = cells = get_code_cells(notebook)
    assert not install_cell.outputs
    assert "image/png" in last_cell.outputs[-1].data
    outputs = [output for cell in cells for output in cell.outputs]
    assert not any("Warning" in output.get("text", "") for output in outputs)


@pytest.mark.notebook
def test_gpu_notebook_runs_the_check_and_skips_the_benchmark_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    notebook = nbformat.read(GPU_NOTEBOOK, 4)
    NotebookClient(notebook).execute(cwd=tmp_path)
    cells = get_code_cells(notebook)
    *setup, check, benchmark = ("".join(output.text for output in x.outputs) for x in cells)
    assert not any(setup)
    assert check.count("\nok ") == 5 and "Warning" not in check
    assert benchmark.startswith("Skipped: JAX finds no GPU.")
