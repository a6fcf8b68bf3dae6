"""Construction of the model and the verification chain from command-line options."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableParallel

import langchain_cove as cove  # its exports load on first access, so `cove rank` imports no verification code
from langchain_cove.local.chat import EmbeddedChatModel
from langchain_cove.models import Model, load_model
from langchain_cove.runtime.errors import CoveError, InputError


def build_model(model: str | None, base_url: str | None, device: str | None) -> Model:
    """Create the model. An embedded model is loaded eagerly, so that its download progress is visible."""
    llm = load_model(model, base_url=base_url)
    if isinstance(llm, EmbeddedChatModel):
        llm.device = device
        llm.load()
    elif device:
        raise InputError(f"--device is for the embedded models, and {model} is not one")
    return llm


def build_verifier(
    model: str | None,
    base_url: str | None,
    device: str | None,
    threshold: float | None,
    inputs_have_sources: bool = True,
    **options: Any,
) -> "cove.ChainOfVerification":
    """Create the chain. `options` holds `context`, `evidence`, `web`, `cited_pages` and the chain's arguments.

    With `inputs_have_sources=False`, a model that requires sources is rejected before it is downloaded.
    """
    from langchain_cove.profiles import NO_SOURCES_ERROR, requires_sources

    context = _read_context_files(options.pop("context"))
    evidence = _build_evidence(options.pop("evidence"), options.pop("web"))
    evidence = cove.CitedPages(evidence) if options.pop("cited_pages") else evidence
    if not (inputs_have_sources or context or evidence is not None) and requires_sources(model, options["method"]):
        raise InputError(NO_SOURCES_ERROR)
    llm = build_model(model, base_url, device)
    chain = cove.ChainOfVerification(llm, context=context, evidence=evidence, **options)
    judge = chain.verify.judge
    if threshold and not isinstance(judge, cove.NLIJudge):
        raise InputError(f"--threshold is for the embedded judge: {model} gives no confidences")
    if isinstance(judge, cove.EmbeddedJudge):
        judge.unit_threshold = threshold or judge.unit_threshold
    if isinstance(judge, cove.NLIJudge):
        judge.device, judge.threshold = device, threshold or judge.threshold
        judge.load()
    return chain


def _build_evidence(directory: str | None, use_web: bool) -> Any:
    if directory is None:
        return cove.WebEvidence() if use_web else None
    local_search = cove.FolderEvidence(directory)
    # `results` and `documents` are two of the keys from which the chain reads search hits.
    return RunnableParallel(results=local_search, documents=cove.WebEvidence()) if use_web else local_search


def _read_context_files(paths: Sequence[str]) -> list[list["cove.Source"]] | None:
    """Return one list of sources per file, so that the citation marker [2] refers to the second file.

    The files of a directory are numbered in order of name, with subdirectories last.
    """
    from langchain_cove.verification.inputs import MAX_CONTEXT_CHARS

    files, char_count = [], 0
    for path in paths:
        for sources in _read_context_path(path):
            files.append(sources)
            if (char_count := char_count + sum(len(source.text) for source in sources)) > MAX_CONTEXT_CHARS:
                raise InputError(f"--context is past the limit of {MAX_CONTEXT_CHARS:,} characters: use --evidence")
    return files or None


def _read_context_path(path: str) -> Iterator[list["cove.Source"]]:
    from langchain_cove.evidence.loaders.directories import read_directory
    from langchain_cove.evidence.loaders.files import read_file

    if path and Path(path).is_dir():  # `Path("")` is the working directory
        yield from (sources for _, sources in read_directory(Path(path), {}, uri_prefix=path))
        return
    try:
        yield read_file(Path(path), path)
    except CoveError as error:
        raise type(error)(f"cannot read {path}: {error}") from error
