import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import langchain_cove

PACKAGE = Path(langchain_cove.__file__).parent
# A module belongs to the longest name that is a prefix of its own, and may import only from that part and earlier rows.
LAYERS = [
    {"language"},
    {"aggregation", "runtime", "testing", "text_format"},
    {"document", "bm25"},
    {"local"},
    {"models"},
    {"evidence"},
    {"judges", "verification.small_model_prompts"},
    {"profiles"},
    {"verification", "ranking"},
    {"judges.parsing"},
    {"judges.entries", "judges.outcomes"},
    {"judges.llm"},
    {"judges.runnable", "verification.list_completion", "verification.rewriting"},
    {"verification.correction"},
    {"verification.finalizer"},
    {"verification.baseline", "verification.plan", "verification.verify", "verification.revise"},
    {"verification.chain"},
    {"display"},
    {"agents", "mcp", "batch"},
    {"server"},
    {"evaluation"},
    {"report"},
    {"cli"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def get_part(module):
    module = re.sub(r"^providers\b", "runtime", module)
    return max((part for part in LEVELS if f"{module}.".startswith(f"{part}.")), key=len)


def find_imported_subpackages(file):
    tree = ast.parse(file.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        is_type_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        if is_type_only or getattr(node, "name", "") == "_repr_html_":  # IPython calls this display hook on the result
            node.body[:] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, _, name in (f"{prefix}{alias.name}".partition(".") for alias in node.names):
                if package == "langchain_cove" and name:
                    yield get_part(langchain_cove._MODULES.get(name, name))


def test_imports_follow_layer_order():
    files = [file for file in PACKAGE.rglob("*.py") if file != PACKAGE / "__init__.py"]
    edges = {
        (get_part(".".join(file.relative_to(PACKAGE).with_suffix("").parts)), imported)
        for file in files
        for imported in find_imported_subpackages(file)
    }
    assert ("cli", "verification") in edges
    assert [(part, imported) for part, imported in edges if part != imported and LEVELS[imported] >= LEVELS[part]] == []


@pytest.mark.parametrize(
    ("code", "heavy_modules"),
    [
        ("import langchain_cove.aggregation", "langchain_core"),
        ("import langchain_cove.cli", "langchain_core"),
        ("from langchain_cove import *", "torch transformers bm25s ddgs langserve langchain_community"),
    ],
)
def test_import_loads_no_heavy_module(code, heavy_modules):
    script = f"{code}\nimport sys\nprint(*set({heavy_modules.split()}) & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [item for name, group in project["optional-dependencies"].items() if name != "dev" for item in group]
    declared = {re.match(r"[\w-]+", item)[0] for item in project["dependencies"] + extras}
    nodes = [node for file in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    imported = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"langchain_cove"}
    distributions = {
        name: {item.lower().replace("_", "-") for item in names} for name, names in packages_distributions().items()
    }
    assert "numpy" in imported and [name for name in imported if not distributions[name] & declared] == []
