import gc
import importlib
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from langchain_cove import language
from langchain_cove.cli import lazy_imports, main
from langchain_cove.cli.lazy_imports import LAZY_PACKAGES, LazyExportFinder
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle

LIMA = "The capital of Peru is Lima."
PRINT_MODULES_AND_RUN = (
    "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from langchain_cove.cli import main; main()"
)
UNUSED_PACKAGES = {
    *("torch", "transformers", "huggingface_hub", "dateparser", "bm25s", "highspy", "jsonschema", "langgraph"),
    *("fastapi", "langserve", "bs4", "pypdfium2", "openpyxl", "anthropic", "boto3"),
}
# Prints the origin of each public attribute of the package `sys.argv[1]` and of its subpackages.
PRINT_EXPORTS = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for name in [sys.argv[1], *(m.name for m in pkgutil.walk_packages(package.__path__, f"{sys.argv[1]}.") if m.ispkg)]:
    exec(f"from {name} import *", namespace := {})
    print([(key, getattr(value, "__module__", None)) for key, value in sorted(namespace.items()) if key[0].isupper()])
"""


def test_check_with_a_hosted_model_imports_no_unused_package_and_few_sdk_types(tmp_path):
    (tmp_path / "peru.md").write_text(LIMA)
    with LoopbackModel(Oracle()) as server:
        arguments = ["check", "-", "--context", tmp_path / "peru.md", "--model", "openai:any", "--base-url", server.url]
        process = subprocess.run(
            [sys.executable, "-c", PRINT_MODULES_AND_RUN, *arguments],
            input=LIMA,
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    modules = set(process.stdout.splitlines()[-1].split())
    assert process.returncode == 0 and "openai.types.chat.chat_completion" in modules
    assert not modules & UNUSED_PACKAGES
    assert sum(name.startswith(LAZY_PACKAGES) for name in modules) < 200  # eager imports load about 800
    assert list(tmp_path.glob("langchain-cove/py3langid-*/ptc.npy"))


def test_invoking_the_group_in_process_changes_no_process_setting():
    threshold = gc.get_threshold()
    assert CliRunner().invoke(main, ["check", "--help"]).exit_code == 0
    assert (gc.get_threshold(), language.cache_directory) == (threshold, None)
    assert LazyExportFinder not in sys.meta_path


@pytest.mark.parametrize("package", LAZY_PACKAGES)
def test_lazy_sdk_exports_equal_the_eager_ones(package):
    install_finder = "from langchain_cove.cli.startup import configure_process; configure_process()"
    eager, lazy = (
        subprocess.check_output([sys.executable, "-c", setup + PRINT_EXPORTS, package], text=True)
        for setup in ("", install_finder)
    )
    assert lazy == eager and package in eager


@pytest.fixture
def import_types_package(tmp_path, monkeypatch):
    """Return a function that imports `fake_sdk.types` through the finder, with the given `__init__.py` source."""
    directory = tmp_path / "fake_sdk" / "types"
    directory.mkdir(parents=True)
    (directory / "used.py").write_text("class Used: ...")
    (directory / "unused.py").write_text("Unused = unused = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(lazy_imports, "LAZY_PACKAGES", ("fake_sdk.types",))
    monkeypatch.setattr(sys, "meta_path", [LazyExportFinder, *sys.meta_path])

    def import_package(source):
        (directory / "__init__.py").write_text(source)
        return importlib.import_module("fake_sdk.types")

    yield import_package
    for name in [name for name in sys.modules if name.startswith("fake_sdk")]:
        del sys.modules[name]


def test_export_is_imported_on_first_access(import_types_package):
    package = import_types_package("from .used import Used as Alias\nfrom .unused import Unused")
    assert package.Alias.__name__ == "Used" and "fake_sdk.types.unused" not in sys.modules
    assert package.unused.Unused == 1
    assert not hasattr(package, "Used") and not hasattr(package, "missing.name")


@pytest.mark.parametrize(
    "source", ["from .unused import Unused\nVERSION = 1", "from .unused import *", "from .unused import unused"]
)
def test_package_with_more_than_class_reexports_is_imported_eagerly(import_types_package, source):
    import_types_package(source)
    assert "fake_sdk.types.unused" in sys.modules
