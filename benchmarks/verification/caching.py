"""A disk cache of the embedded judges' model outputs, so that an interrupted benchmark can resume."""

import hashlib
import json

import numpy as np

from langchain_cove import EmbeddedJudge, NLIJudge
from langchain_cove.local.hidden_states import LAYER_COUNT


class ArrayCache:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def get_path(self, item):
        return self.directory / hashlib.sha256(json.dumps(item).encode()).hexdigest()

    def get_or_compute(self, items, compute):
        missing = [item for item in items if not self.get_path(item).exists()]
        for item, array in zip(missing, compute(missing) if missing else [], strict=True):
            temporary_path = self.get_path(item).with_suffix(f".{id(item)}")
            with temporary_path.open("wb") as file:
                np.save(file, np.asarray(array, dtype=np.float32))
            temporary_path.replace(self.get_path(item))
        return [np.load(self.get_path(item)) for item in items]


class CachedNLIJudge(NLIJudge):
    def __init__(self, cache, **options):
        super().__init__(**options)
        self.cache = cache

    def score_pairs(self, name, pairs):
        compute = super().score_pairs
        cache = ArrayCache(self.cache / f"{name.replace('/', '-')}-{self.int8}")
        return [scores.tolist() for scores in cache.get_or_compute(pairs, lambda missing: compute(name, missing))]


class CachedEmbeddedJudge(CachedNLIJudge, EmbeddedJudge):
    def encode_statements(self, inputs):
        return ArrayCache(self.cache / f"states-{LAYER_COUNT}-{self.int8}").get_or_compute(
            inputs, super().encode_statements
        )
