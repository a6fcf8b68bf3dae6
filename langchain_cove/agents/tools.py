"""Wraps the chains as tools. The message content is a summary for the model, and the artifact is the full result."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from langchain_core.tools import ArgsSchema, BaseTool, ToolException
from pydantic import BaseModel, Field

from langchain_cove.agents.streams import suppress_streaming
from langchain_cove.models import Model
from langchain_cove.ranking.chain import PermutationSelfConsistency
from langchain_cove.ranking.result import Ranking
from langchain_cove.runtime.errors import CoveError, SetupError, describe_error
from langchain_cove.runtime.parsing import escape_line
from langchain_cove.runtime.runnable import StreamingRunnable
from langchain_cove.text_format import truncate_line
from langchain_cove.verification.chain import ChainOfVerification
from langchain_cove.verification.result import Claim, VerificationResult

_MAX_ITEM_CHARS = 200
_ANSWER_HEADINGS = {
    "unchanged": "The text is unchanged:",
    "revised": "Revised text:",
    "withheld": "The text is withheld:",
}


class ChainTool(BaseTool):
    """Runs `chain` on the tool's arguments. A failed run returns a message with the status `error`."""

    chain: StreamingRunnable[Any, Any]
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    @abstractmethod
    def _format_content(self, result: Any) -> str: ...

    def _run(self, **arguments: Any) -> tuple[str, Any]:
        with suppress_streaming(), _convert_to_tool_errors():
            result = self.chain.invoke(arguments)
        return self._format_content(result), result

    async def _arun(self, **arguments: Any) -> tuple[str, Any]:
        with suppress_streaming(), _convert_to_tool_errors():
            result = await self.chain.ainvoke(arguments)
        return self._format_content(result), result


@contextmanager
def _convert_to_tool_errors() -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except CoveError as error:
        raise ToolException(f"The tool failed: {describe_error(error)}") from error


class _VerificationArguments(BaseModel):
    draft: str = Field(description="The text to check.")
    query: str = Field(default="", description="The question that the text answers, if any.")


class VerificationTool(ChainTool):
    """A tool that verifies the claims in a text.

    Its name is `verify_text`, and its arguments are `draft` and `query`. The message lists each claim's verdict,
    sources and reason, the issues, and the verified text. Its `artifact` is the whole result. A failed run gives a
    message with the status `error`, and an incomplete run says so in its first line.

    Args:
        chain: A `ChainOfVerification`, or the model for a default one.
        **fields: Fields of `BaseTool`, such as `name` and `description`.
    """

    name: str = "verify_text"
    description: str = "Check each factual claim in a text. Returns the verdicts, and the text with only what holds."
    args_schema: ArgsSchema | None = _VerificationArguments

    def __init__(self, chain: ChainOfVerification | Model | str, **fields: Any) -> None:
        chain = chain if isinstance(chain, ChainOfVerification) else ChainOfVerification(chain)
        super().__init__(chain=chain, **fields)

    def _format_content(self, result: VerificationResult) -> str:
        verdicts = [*map(_format_verdict, result.claims)] or ["No factual claim was found, so nothing was checked."]
        heading = _ANSWER_HEADINGS[result.answer_status]
        return "\n".join([*_format_warning(result), *verdicts, *_format_issues(result), "", heading, result.answer])


class _RankingArguments(BaseModel):
    instruction: str = Field(description="The order wanted, such as 'Oldest first'.")
    items: list[str] = Field(description="The items, whole, in any order.")


class RankingTool(ChainTool):
    """A tool that ranks a list.

    Its name is `rank_items`, and its arguments are `instruction` and `items`. The message lists the order, the ties and
    the agreement. Its `artifact` is the whole `Ranking`. Failures are reported as by `VerificationTool`.

    Args:
        chain: A `PermutationSelfConsistency`, or the model for a default one.
        **fields: Fields of `BaseTool`, such as `name` and `description`.
    """

    name: str = "rank_items"
    description: str = "Put a list in the order asked for, unswayed by the order in which it is given."
    args_schema: ArgsSchema | None = _RankingArguments

    def __init__(self, chain: PermutationSelfConsistency | Model | str, **fields: Any) -> None:
        chain = chain if isinstance(chain, PermutationSelfConsistency) else PermutationSelfConsistency(chain)
        super().__init__(chain=chain, **fields)

    def _format_content(self, result: Ranking) -> str:
        ranks = {index: rank for rank, index in enumerate(result.order, 1)}
        lines = map(_format_item, ranks.values(), result.order, map(str, result.items))
        notes = [f"Tied: places {', '.join(str(ranks[index]) for index in tie)}." for tie in result.ties]
        notes += [f"Read only in part: place {ranks[index]}." for index in result.shortened]
        agreement = f"Agreement among {len(result.samples)} samples: {result.agreement:.2f} of 1."
        return "\n".join([*_format_warning(result), *lines, "", *notes, agreement])


def _format_item(rank: int, index: int, item: str) -> str:
    """Format one ranking line. A long or multiline `item` is truncated, and identified by its input `index`."""
    line = truncate_line(escape_line(item), _MAX_ITEM_CHARS)
    is_verbatim = escape_line(item) == item and len(item) <= _MAX_ITEM_CHARS
    return f"{rank}. {item}" if is_verbatim else f"{rank}. items[{index}]: {line}"


def _format_verdict(claim: Claim) -> str:
    sources = ", ".join(dict.fromkeys(source.source for source in claim.sources))
    details = f"{f' (sources: {sources})' if sources else ''} {claim.reason or ''}"
    return escape_line(f"- {claim.verdict}: {claim.text}{details}")


def _format_issues(result: VerificationResult) -> list[str]:
    if result.issues is None:
        return ["Only the claims were checked, and not whether the text is complete or answers the question."]
    lines = [escape_line(f"- {issue.kind}: {issue.description}") for issue in result.issues]
    return lines or ["The text as a whole has no issue."]


def _format_warning(result: VerificationResult | Ranking) -> list[str]:
    cause_index = -1 if isinstance(result, Ranking) else 0  # a ranking lists its recovered errors first
    return [] if result.complete else [f"Incomplete: {escape_line(result.errors[cause_index])}"]
