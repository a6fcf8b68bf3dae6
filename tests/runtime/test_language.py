import lzma
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from langchain_cove import language

GERMAN = "Der Fluss fließt an der alten Mühle vorbei und mündet später in die Nordsee."


def test_concurrent_first_calls_load_the_model_once_without_a_temporary_file(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    language._load_identifier.cache_clear()
    barrier = threading.Barrier(16)

    def detect_language_after_barrier(text):
        barrier.wait()
        return language.detect_language(text)

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(detect_language_after_barrier, [GERMAN] * 16)) == {"de"}
    assert language._load_identifier.cache_info().misses == 1


def test_in_memory_model_scores_equal_those_of_the_library_loader():
    assert language._load_identifier().rank(GERMAN) == LanguageIdentifier.from_model_file(MODEL_FILE).rank(GERMAN)


def rank_with_new_identifier():
    return language._load_identifier.__wrapped__().rank(GERMAN)


@pytest.mark.parametrize("truncated_size", [0, 1000])
def test_cached_model_is_rebuilt_if_truncated_and_then_read_without_decompression(
    monkeypatch, tmp_path, truncated_size
):
    expected = language._load_identifier().rank(GERMAN)
    monkeypatch.setattr(language, "cache_directory", tmp_path / "cache")
    assert rank_with_new_identifier() == expected
    (weights_path,) = tmp_path.glob("cache/*/ptc.npy")
    weights_path.write_bytes(weights_path.read_bytes()[:truncated_size])
    assert rank_with_new_identifier() == expected
    monkeypatch.setattr(lzma, "open", None)
    assert rank_with_new_identifier() == expected


def test_unwritable_cache_directory_is_ignored(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(language, "cache_directory", tmp_path / "file" / "cache")
    assert rank_with_new_identifier()[0][0] == "de"
