"""Hides the server's directories in the names of sources."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath


def shorten_paths(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` that is an absolute path or a file URL to its shortest suffix that no other one has."""
    paths = {name: PurePath(name.removeprefix("file://")) for name in names}
    suffixes = {
        name: ["/".join(path.parts[-count:]) for count in range(1, len(path.parts))]
        for name, path in paths.items()
        if path.root
    }
    counts = Counter(suffix for candidates in suffixes.values() for suffix in candidates)
    return {
        name: next((suffix for suffix in candidates if counts[suffix] == 1), paths[name].name)
        for name, candidates in suffixes.items()
    }
