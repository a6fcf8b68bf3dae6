"""Selects the chain's documents for a reply that the chain cannot draft, such as a tool call, and for its check."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.vectorstores import VectorStoreRetriever

from langchain_cove.agents import prompts
from langchain_cove.evidence.folder import FolderEvidence
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.context import RunContext
from langchain_cove.verification.baseline import Baseline
from langchain_cove.verification.context import Draft, SourcePool, VerificationContext, interleave_sources
from langchain_cove.verification.formatting import format_sources
from langchain_cove.verification.inputs import parse_chat
from langchain_cove.verification.search import run_queries, search_for_request


@dataclass(frozen=True)
class Grounding:
    """The documents for one turn: the chain's `context`, and the search results in `retrieved`."""

    context: VerificationContext
    retrieved: Sequence[Source]
    has_tools: bool

    async def search(self, query: str) -> "Grounding":
        """Return a copy whose `retrieved` also has the results for `query`."""
        found = await run_queries(self.context, [query], covers_each=False)
        return replace(self, retrieved=interleave_sources([found, self.retrieved]))

    async def select_passages(self, tokens: int, *topics: str) -> list[Source]:
        """Return the documents if they fit in `tokens`, or else the top passages for the question and `topics`."""
        query = self.context.draft.request.query
        return await self.context.sources.select_passages([query, *topics], self.retrieved, tokens)

    async def send(self, messages: list[BaseMessage], call: Callable[[list[BaseMessage]], Awaitable[Any]]) -> Any:
        """Pass `messages` to `call`, with the passages that fit the context window after the system messages."""
        index = sum(1 for _ in takewhile(lambda message: message.type == "system", messages))
        task = prompts.DOCUMENTS_WITH_TOOLS if self.has_tools else prompts.DOCUMENTS_WITHOUT_TOOLS

        async def build_prompt() -> list[BaseMessage]:
            text = format_sources(await self.select_passages(self.context.budget.tokens)) or prompts.NO_DOCUMENTS
            return [*messages[:index], SystemMessage(text + prompts.DOCUMENTS + task), *messages[index:]]

        return await self.context.send(build_prompt, call)


async def find_grounding(
    baseline: Baseline, chat: list[BaseMessage], has_tools: bool, run: RunContext
) -> Grounding | None:
    """Return the documents of `baseline` for the last question in `chat`, or None if it has no documents.

    With `has_tools`, only a folder or a vector store is searched, because a web page could inject a tool call.
    """
    is_searched = not has_tools or isinstance(baseline.evidence, FolderEvidence | VectorStoreRetriever)
    evidence = baseline.evidence if is_searched else None
    if evidence is None and not baseline.context:
        return None
    request = replace(await run_in_thread(lambda: parse_chat(chat)), context=baseline.context or [])
    context = VerificationContext(baseline, baseline.llm, run, Draft(request), SourcePool(request, evidence, run))
    return Grounding(context, [] if evidence is None else await search_for_request(context), has_tools)
