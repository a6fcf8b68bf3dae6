"""The README and the docs: Python examples run against a fake model, links resolve, and docs/api.md is current."""

import re
from pathlib import Path

import pytest

from scripts.generate_api_reference import OUTPUT_PATH, build_reference
from tests.entry_points import SortingOracle
from tests.fakes.loopback import LoopbackModel

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PYTHON_BLOCK = re.compile(r"(<!-- not run: .*? -->\n+)?```python\n(.*?)```", re.DOTALL)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=get_page_id)
def test_python_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    with LoopbackModel(SortingOracle()) as server:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
            monkeypatch.setenv(name, server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        namespace = {"llm": SortingOracle().build_model(), "__name__": "docs"}
        for is_skipped, code in PYTHON_BLOCK.findall(page.read_text("utf-8")):
            compiled = compile(code, page.name, "exec")
            if not is_skipped:
                exec(compiled, namespace)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_and_anchors_resolve(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8"))
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_api_reference_is_up_to_date():
    is_current = OUTPUT_PATH.read_text("utf-8") == build_reference()
    assert is_current, "run `make docs`"
