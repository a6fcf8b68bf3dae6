"""Defines `pytest --unit`, the fast tier that `make test-unit` runs. It needs no model download, browser or network.

It also keeps full garbage collections out of tests.
"""

import gc
import re
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test

TESTS_DIRECTORY = Path(__file__).parent
INTEGRATION_DIRECTORIES = [TESTS_DIRECTORY / name for name in ("cli", "judges", "local", "providers", "server")]
# These modules wait for real timeouts, load provider SDKs, or sweep many seeded inputs.
SLOW_MODULES = [
    TESTS_DIRECTORY / name
    for name in (
        "agents/test_chat_model.py",
        "aggregation/test_kemeny.py",
        "evidence/test_web.py",
        "ranking/test_invariants.py",
        "ranking/test_scheduler.py",
        "ranking/test_votes.py",
        "runtime/test_prompt_caching.py",
        "runtime/test_retry.py",
        "verification/test_run_limits.py",
        "verification/test_sloppy_model.py",
    )
]
INTEGRATION_IMPORT = re.compile(r"(?m)^(?:from|import) (?:multiprocessing|nbclient|playwright|torch|transformers)\b")
# A test that refers to one of these names starts an HTTP server or a process.
INTEGRATION_NAMES = {"LoopbackModel", "provider", "subprocess"}


@pytest.fixture(scope="module", autouse=True)
def defer_full_garbage_collection():
    """Collect the oldest generation only between modules, and then only the objects created since the last time.

    With PyTorch and the provider SDKs imported, a full collection stops all threads for up to a second, which exceeds
    the timeouts in many tests.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 10**9)
    yield
    gc.collect()
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--unit", action="store_true", help="skip integration, property-based and slow tests")


def is_integration_path(path):
    if path in SLOW_MODULES:
        return True
    if path.suffix == ".py":
        return bool(INTEGRATION_IMPORT.search(path.read_text("utf-8")))
    return path in INTEGRATION_DIRECTORIES


def is_unit_test(item):
    referenced_names = {*item.fixturenames, *item.function.__code__.co_names}
    return not (referenced_names & INTEGRATION_NAMES or is_hypothesis_test(item.function))


def pytest_ignore_collect(collection_path, config):
    """Skip integration modules before they are imported, because importing PyTorch alone takes seconds."""
    return True if config.getoption("--unit") and is_integration_path(collection_path) else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--unit"):
        config.hook.pytest_deselected(items=[item for item in items if not is_unit_test(item)])
        items[:] = filter(is_unit_test, items)
