"""Lazy re-exports for the generated `types` packages of the OpenAI, Anthropic and LangSmith SDKs.

Importing one class from such a package runs its `__init__.py`, which imports hundreds of modules and defines a
pydantic model in each. A command uses a few of them. `importlib.util.LazyLoader` does not help, because importing a
submodule reads the parent's `__path__`, which triggers the load.
"""

import ast
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

LAZY_PACKAGES = ("openai.types", "anthropic.types", "langsmith.types")


class LazyExportFinder:
    """A `sys.meta_path` finder that makes the re-exports of `LAZY_PACKAGES` and of their subpackages lazy."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if ".".join(name.split(".")[:2]) not in LAZY_PACKAGES:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.submodule_search_locations and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _LazyExportLoader(name, spec.loader.path)
        return spec


class _LazyExportLoader(SourceFileLoader):
    """Gives a package a module `__getattr__` (PEP 562) instead of running an `__init__.py` that only re-exports."""

    def exec_module(self, module: ModuleType) -> None:
        exports = _parse_exports(self.get_data(self.path))
        if exports is None:
            return super().exec_module(module)

        def import_attribute(name: str) -> Any:
            if name in exports:
                origin, original_name = exports[name]
                return vars(module).setdefault(name, getattr(import_module(origin, self.name), original_name))
            if name.isidentifier() and find_spec(f".{name}", self.name):  # an eager import also binds the submodules
                return import_module(f".{name}", self.name)
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")

        vars(module).update(__getattr__=import_attribute, __all__=list(exports))


def _parse_exports(source: bytes) -> dict[str, tuple[str, str]] | None:
    """Map each name that `source` re-exports to its relative module and its name in that module.

    Return None if `source` has any statement other than `from .module import Name`. Names must be capitalized, because
    importing a submodule would overwrite an export of the same name.
    """
    exports: dict[str, tuple[str, str]] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.ImportFrom(module="__future__"):
                pass
            case ast.ImportFrom(module=str(origin), names=aliases, level=1):
                exports |= {alias.asname or alias.name: (f".{origin}", alias.name) for alias in aliases}
            case _:
                return None
    return exports if all(name[0].isupper() for name in exports) else None
