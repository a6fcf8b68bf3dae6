"""Language detection for the sentence splitter and the stemmer, and sentence-ending punctuation."""

import io
import lzma
import os
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zipfile import ZipFile

SENTENCE_ENDS = ".!?…。！？؟۔।։"

_SAMPLE_CHARS = 400
# Log-likelihood margins over English. Text with only names and numbers scores as another language by less than these.
_MARGIN_PER_CHAR, _SUFFICIENT_MARGIN = 0.75, 70
_MODEL_FILES = ("ptc.npy", "pc.npy", "classes.npy", "nextmove.npy", "nextmove_row.npy", "out_feat.npy")

cache_directory: Path | None = None
"""Where the decompressed detection model (65 MiB) is cached for later processes. With None, nothing is written."""

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A fork waits for a load in progress, so the child never inherits a held lock.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def detect_language(text: str) -> str:
    """Return the ISO 639 code for the start of `text`: "en" unless another language is clearly more likely."""
    return detect_candidate_languages(text)[0]


def detect_candidate_languages(text: str) -> list[str]:
    """Return one language if the detection is confident, otherwise English and the highest-scoring language."""
    sample = text[:_SAMPLE_CHARS].encode(errors="replace").decode()
    with _lock:
        identifier = _load_identifier()
    ranked = identifier.rank(sample)
    language, score = ranked[0]
    margin = score - dict(ranked)["en"]
    is_confident = language == "en" or margin > min(_MARGIN_PER_CHAR * len(sample), _SUFFICIENT_MARGIN)
    return [language] if is_confident else ["en", language]


@cache
def _load_identifier() -> Any:
    """Build a private identifier, since any caller can restrict the languages of py3langid's shared one."""
    from py3langid.langid import LanguageIdentifier

    weights, priors, classes, transitions, rows, outputs = _load_model_arrays()
    return LanguageIdentifier(weights, priors, classes.tolist(), transitions.data, outputs.tolist(), tk_row=rows.data)


def _load_model_arrays() -> list[Any]:
    """Memory-map the arrays in `cache_directory`. If one is missing or truncated, decompress and cache them all.

    The model is decompressed in memory, because `from_model_file` writes a 65 MiB temporary file.
    """
    import numpy as np
    import py3langid
    from py3langid.langid import MODEL_DIR, MODEL_FILE

    directory = cache_directory and cache_directory / f"py3langid-{py3langid.__version__}"
    if directory:
        with suppress(OSError, ValueError, EOFError):
            return [np.asarray(np.load(directory / name, mmap_mode="r")) for name in _MODEL_FILES]
    with lzma.open(MODEL_DIR / MODEL_FILE) as file, np.load(io.BytesIO(file.read())) as model:
        if directory:
            with suppress(OSError):  # a read-only or full disk only disables the cache
                _extract_atomically(model.zip, directory)
        return [model[name] for name in _MODEL_FILES]


def _extract_atomically(archive: "ZipFile", directory: Path) -> None:
    """Extract `_MODEL_FILES` through renames, so that a concurrent process never maps a partial file."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as staging_directory:
        for name in _MODEL_FILES:
            os.replace(archive.extract(name, staging_directory), directory / name)
