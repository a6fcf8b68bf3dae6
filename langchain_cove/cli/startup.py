"""Process-wide settings that shorten the startup and the shutdown of the `cove` executable."""

import atexit
import gc
import os
import sys
from pathlib import Path

from langchain_cove import language
from langchain_cove.cli.lazy_imports import LazyExportFinder

# Imports allocate several hundred thousand long-lived objects, which the default threshold has traversed many times.
_GC_THRESHOLD = 100_000


def configure_process() -> None:
    """Apply the settings. Only the executable may call this, since a library must not reconfigure its host process."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # excludes all objects from the collections at interpreter shutdown
    sys.meta_path.insert(0, LazyExportFinder)
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if cache_home.is_absolute():  # "~" is not expanded for a user without a home directory
        language.cache_directory = cache_home / "langchain-cove"
