"""Finding the sources for a question or a draft: one call plans the queries, and their results are fused."""

from collections.abc import Sequence

from pydantic import BaseModel

from langchain_cove.aggregation import fuse
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.parsing import StrictJsonParser
from langchain_cove.verification import prompts
from langchain_cove.verification.context import VerificationContext, interleave_sources
from langchain_cove.verification.formatting import format_conversation, format_draft

MAX_QUERIES = 12
_MAX_CONVERSATION_TOKENS, _MAX_QUERY_CHARS, _CONTEXT_CHARS = 1000, 500, 200
_FUSED_SIZE_RATIO = 1.5  # relative to the longest single result list
_TOP_RESULTS_PER_QUERY = 3


class QueryReply(BaseModel):
    """A reply to the `search` prompt."""

    queries: list[str]


_PARSER = StrictJsonParser(pydantic_object=QueryReply)


async def search_for_request(context: VerificationContext) -> list[Source]:
    """Search for the user's question. A follow-up is first rewritten as standalone queries."""
    request, queries = context.draft.request, []
    if sum(turn.type == "human" for turn in request.chat) > 1:
        queries = await _plan_queries(context, "", prompts.TASK_SEARCH_REQUEST)
    return await run_queries(context, [*queries, request.query], covers_each=False)


async def search_for_segments(context: VerificationContext, segments: Sequence[Segment]) -> list[Source]:
    """Search for the facts that `segments` claim, and for the user's question."""
    draft = format_draft(context.draft, segments, _CONTEXT_CHARS, is_numbered=False)
    queries = await _plan_queries(context, draft, prompts.TASK_SEARCH_DRAFT.format(count=MAX_QUERIES))
    return await run_queries(context, [*queries, context.draft.request.query], covers_each=True)


async def run_queries(context: VerificationContext, queries: Sequence[str], covers_each: bool) -> list[Source]:
    """Run `queries` concurrently, and merge the results by reciprocal rank fusion. Raises if any search fails.

    Set `covers_each` if the queries are about different facts, to also keep the top results of every query.
    """
    unique = dict.fromkeys(filter(None, (query.strip()[-_MAX_QUERY_CHARS:] for query in queries)))
    rankings = await gather(context.sources.search(query) for query in unique)
    fused = fuse(rankings)[: int(_FUSED_SIZE_RATIO * max(map(len, rankings), default=0))]
    top = interleave_sources([ranking[:_TOP_RESULTS_PER_QUERY] for ranking in rankings]) if covers_each else []
    return list(dict.fromkeys([*top, *fused]))


async def _plan_queries(context: VerificationContext, draft: str, task: str) -> list[str]:
    def get_values() -> dict[str, str]:
        tokens = min(_MAX_CONVERSATION_TOKENS, context.budget.tokens // 4)
        return {"conversation": format_conversation(context.draft.request, tokens), "draft": draft, "task": task}

    return (await context.ask("search", _PARSER.parse_reply, get_values)).queries[:MAX_QUERIES]
