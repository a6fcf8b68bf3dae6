"""constraints.txt pins every dependency that pyproject.toml declares. `make lock` updates it."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def read_pins():
    """Parse constraints.txt. A line that is a pip option or a path raises `InvalidRequirement`."""
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def read_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return [Requirement(dependency) for group in groups for dependency in group]


def is_locked(dependency, pins):
    name = canonicalize_name(dependency.name)
    versions = [specifier.version for pin in pins if pin.name == name for specifier in pin.specifier]
    return bool(versions) and all(version in dependency.specifier for version in versions)


def test_every_dependency_is_pinned_within_its_declared_range():
    pins = read_pins()
    unlocked = [str(dependency) for dependency in read_dependencies() if not is_locked(dependency, pins)]
    assert unlocked == [], "run `make lock`"


def test_every_pin_is_one_exact_version_without_a_url():
    for pin in read_pins():
        assert [specifier.operator for specifier in pin.specifier] == ["=="], pin


def test_makefile_installs_the_locked_torch_version():
    (torch,) = (pin for pin in read_pins() if pin.name == "torch")
    assert f"torch{torch.specifier}\n" in (ROOT / "Makefile").read_text("utf-8")
