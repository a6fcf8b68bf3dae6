"""Each notebook executes all its cells in order on a fake model, and is stored with its outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.agents.shop import ShopOracle
from tests.entry_points import SortingOracle
from tests.fakes.loopback import LoopbackModel

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"
NOTEBOOK_NAMES = ["verification", "sorting", "rag", "agent"]


def get_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def get_rich_output_types(notebook):
    """Return the MIME types of the notebook's HTML and image outputs, in order."""
    return [
        mime_type
        for output in get_outputs(notebook)
        for mime_type in ("text/html", "image/png")
        if mime_type in output.get("data", {})
    ]


def read_notebook(name):
    return nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("name", NOTEBOOK_NAMES)
def test_notebook_runs_and_produces_the_stored_output_types(name, monkeypatch):
    with LoopbackModel(ShopOracle() if name == "agent" else SortingOracle()) as model:
        monkeypatch.setenv("COVE_MODEL", "openai:loopback")
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.delenv("OPENAI_API_BASE", raising=False)
        executed = NotebookClient(read_notebook(name), resources={"metadata": {"path": NOTEBOOK_DIRECTORY}}).execute()
    assert model.requests
    assert "text/html" in get_rich_output_types(executed)
    assert get_rich_output_types(executed) == get_rich_output_types(read_notebook(name))


@pytest.mark.parametrize("name", NOTEBOOK_NAMES)
def test_stored_notebook_was_executed_in_order_without_errors(name):
    notebook = read_notebook(name)
    execution_counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert execution_counts == list(range(1, len(execution_counts) + 1))
    assert not [
        output for output in get_outputs(notebook) if output.output_type == "error" or output.get("name") == "stderr"
    ]
