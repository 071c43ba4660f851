from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = pytest.mark.parametrize(
    "path",
    sorted((Path(__file__).parents[1] / "docs" / "notebooks").glob("*.ipynb")),
    ids=lambda path: path.stem,
)


@NOTEBOOKS
def test_it_is_stored_without_outputs(path):
    assert not any(
        cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells
    )


@pytest.mark.slow
@NOTEBOOKS
def test_it_runs_and_shows_a_picture(path, tmp_path, request, monkeypatch):
    if "CTJAX_DATA" in path.read_text():
        monkeypatch.setenv("CTJAX_DATA", str(request.getfixturevalue("real_data")))
        monkeypatch.setenv("CTJAX_STEPS", "10")
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path)
    nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
