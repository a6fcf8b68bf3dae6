"""Shared code of the real-model benchmarks: options, a reply cache for resuming, and confidence intervals."""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np
from langchain_core.caches import BaseCache
from langchain_core.globals import set_llm_cache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration

from langchain_cove import load_model
from langchain_cove.evaluation.estimates import Estimate, format_estimate

CALL_TIMEOUT_SECONDS = 3600  # timeout of one call in seconds, which includes time in a local server's request queue


def build_argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the directory that contains data/")
    parser.add_argument("--model", default="local", help="provider:name, as for the cove command")
    parser.add_argument("--base-url", help="an OpenAI-compatible server, such as Ollama")
    parser.add_argument("--cache", type=Path, default=Path(".cache/benchmarks"), help="the reply cache directory")
    return parser


def load_cached_model(args):
    """Load `args.model` and cache its replies under `args.cache`, so that an interrupted run can resume."""
    set_llm_cache(DirectoryCache(args.cache / args.model.replace("/", "-").replace(":", "-")))
    return load_model(args.model, base_url=args.base_url, timeout=CALL_TIMEOUT_SECONDS)


class DirectoryCache(BaseCache):
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def _get_path(self, prompt, llm_string):
        return self.directory / hashlib.sha256((prompt + llm_string).encode()).hexdigest()

    def lookup(self, prompt, llm_string):
        path = self._get_path(prompt, llm_string)
        return [ChatGeneration(message=AIMessage(**json.loads(path.read_text())))] if path.exists() else None

    def update(self, prompt, llm_string, return_val):
        path = self._get_path(prompt, llm_string)
        reply = return_val[0].message.model_dump_json(include={"content", "response_metadata", "usage_metadata"})
        temporary_path = path.with_suffix(f".{id(return_val)}")
        temporary_path.write_text(reply)
        temporary_path.replace(path)

    def clear(self, **kwargs):
        for path in self.directory.iterdir():
            path.unlink()


def read_jsonl(path):
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def format_interval(values, totals=None, digits=2):
    """Format `sum(values) / sum(totals)`, by default the mean, with a 95% bootstrap interval over the rows."""
    return format_estimate(Estimate.from_ratio(values, np.ones(len(values)) if totals is None else totals), digits)


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
