"""The tools: each converts its arguments to a chain's input, and the chain's result to a report."""

from collections.abc import Awaitable, Callable, Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from langchain_cove.evidence.cited_pages import CitedPages
from langchain_cove.evidence.passages import SharedSources
from langchain_cove.evidence.sources import Source
from langchain_cove.mcp import reports
from langchain_cove.mcp.arguments import (
    Arguments,
    AskArguments,
    RankArguments,
    VerifyArguments,
    VerifyWithDocumentsArguments,
)
from langchain_cove.mcp.paths import shorten_paths
from langchain_cove.ranking.chain import PermutationSelfConsistency
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.runnable import StreamingRunnable
from langchain_cove.verification.chain import ChainOfVerification, copy_chain
from langchain_cove.verification.combined_sources import CombinedSources
from langchain_cove.verification.inputs import read_context
from langchain_cove.verification.result import VerificationResult

RunChain = Callable[[StreamingRunnable[Any, Any], dict[str, Any]], Awaitable[Any]]

_VERIFY_DESCRIPTION = (
    "Check each factual claim of a text against {sources}. Use it before you rely on or send a draft, a summary or an "
    "answer. Returns a status, each claim's verdict with quotes from the sources, and a corrected text. Only the "
    "status `passed` means that the text is verified. A true claim fails if no source states it. No path or URL is "
    "opened."
)
_ASK_DESCRIPTION = (
    "Answer a question from this server's documents. The answer is verified against them, and what they do not support "
    "is corrected, removed or marked. Returns a status, the answer, and supporting quotes with their sources."
)
_RANK_DESCRIPTION = (
    "Sort texts by an instruction that needs judgement, such as relevance, urgency or quality. Several rankings of "
    "shuffled items are merged, so that the input order does not bias the result. The items are not verified."
)


@dataclass(frozen=True)
class ToolSpec:
    """A tool's definition and its implementation `run`, which maps an `arguments_type` to a `report_type`."""

    name: str
    title: str
    description: str
    arguments_type: type[Arguments]
    report_type: type[BaseModel]
    run: Callable[[Any, RunChain], Awaitable[BaseModel]]
    searches_evidence: bool = False


class Toolset:
    """Implements the tools with `cove` and `rank`. Copies of a chain share its `max_concurrency`."""

    def __init__(self, cove: ChainOfVerification, rank: PermutationSelfConsistency) -> None:
        if isinstance(cove.verify.evidence, CitedPages):
            raise InputError("an MCP server cannot use CitedPages, because a caller's text would choose the URLs")
        self._rank, self._cove, self._sources_only = rank, copy_chain(cove), copy_chain(cove)
        self._sources_only.baseline.evidence = self._sources_only.plan.evidence = None
        self._sources_only.verify.evidence = None
        # The model reads the names of the sources, and may repeat them in an answer or a reason.
        if context := cove.baseline.context:
            names = shorten_paths(source.source for source in context)
            renamed = [item.model_copy(update={"source": names.get(item.source, item.source)}) for item in context]
            self._cove.baseline.context = SharedSources(renamed)

    def list_tools(self) -> list[ToolSpec]:
        """Return the tools. `ask_documents` needs `context` or `evidence` on the chain."""
        has_evidence = self._cove.verify.evidence is not None
        has_documents = has_evidence or bool(self._cove.baseline.context)
        verify = ToolSpec(
            "verify_text",
            "Verify a text",
            _VERIFY_DESCRIPTION.format(
                sources="sources that you pass" + ", or this server's documents" * has_documents
            ),
            VerifyWithDocumentsArguments if has_documents else VerifyArguments,
            reports.VerifyReport,
            self._verify_text,
            has_evidence,
        )
        ask = ToolSpec(
            "ask_documents",
            "Ask the documents",
            _ASK_DESCRIPTION,
            AskArguments,
            reports.AnswerReport,
            self._ask_documents,
            has_evidence,
        )
        rank = ToolSpec(
            "rank_items", "Rank items", _RANK_DESCRIPTION, RankArguments, reports.RankReport, self._rank_items
        )
        return [verify, ask, rank] if has_documents else [verify, rank]

    async def _verify_text(self, arguments: VerifyArguments, run_chain: RunChain) -> reports.VerifyReport:
        numbered = enumerate(arguments.sources, 1)
        sources = [Source(text=source.text, source=source.name or f"source {number}") for number, source in numbered]
        includes_documents = isinstance(arguments, VerifyWithDocumentsArguments) and arguments.include_documents
        chain = self._build_chain(sources, includes_documents) if sources else self._cove
        result = await run_chain(chain, {"query": arguments.question, "draft": arguments.text})
        short_names = _shorten_source_names(result, {item.source for item in sources})
        return reports.build_verify_report(result, short_names)

    def _build_chain(self, sources: list[Source], includes_documents: bool) -> ChainOfVerification:
        """Return a chain whose `context` is `sources`, and then, with `includes_documents`, the server's documents."""
        chain = copy_chain(self._cove if includes_documents else self._sources_only)
        context = read_context(sources) or []
        documents = chain.baseline.context if includes_documents else None
        chain.baseline.context = CombinedSources(context, documents) if documents else SharedSources(context)
        return chain

    async def _ask_documents(self, arguments: AskArguments, run_chain: RunChain) -> reports.AnswerReport:
        result = await run_chain(self._cove, {"query": arguments.question})
        return reports.build_answer_report(result, _shorten_source_names(result))

    async def _rank_items(self, arguments: RankArguments, run_chain: RunChain) -> reports.RankReport:
        chain = copy(self._rank)
        chain.strategy = replace(chain.strategy, top_k=arguments.top_k or chain.strategy.top_k)
        input = {"instruction": arguments.instruction, "items": arguments.items, "context": arguments.context or None}
        return reports.build_rank_report(await run_chain(chain, input), arguments.items, chain.strategy.top_k)


def _shorten_source_names(result: VerificationResult, caller_names: Collection[str] = ()) -> dict[str, str]:
    """Shorten the absolute paths that a retriever's documents may have. The caller's own names stay."""
    groups = [*(claim.sources for claim in result.claims), *(issue.sources for issue in result.issues or [])]
    return shorten_paths(source.source for group in groups for source in group if source.source not in caller_names)
