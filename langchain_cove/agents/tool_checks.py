"""Checks a tool call against the conversation and the documents before it runs, and records the verdict."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel
from typing_extensions import TypedDict

from langchain_cove.agents import prompts
from langchain_cove.agents.grounding import Grounding
from langchain_cove.evidence.messages import extract_sources, is_generated_summary
from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.evidence.sources import Source, count_source_tokens
from langchain_cove.models import Model
from langchain_cove.runtime.context import RunContext, describe_recoverable_error
from langchain_cove.runtime.context_window import TokenBudget, estimate_tokens
from langchain_cove.runtime.parsing import Reply, StrictJsonParser, escape_line, get_message_text
from langchain_cove.verification.formatting import build_cacheable_message, escape_tags, format_sources

CHECKS_KEY = "tool_checks"
"""The key of an `AIMessage`'s `response_metadata` that holds its list of `ToolCheck`."""
MODEL_WRITTEN_SOURCES = ("assistant", "call")
"""The values of a check's `source` for which `quote` is the model's own, unverified text."""
_BLOCK_SOURCE = "cove_tool_check"
_ROLES = {"human": "user", "ai": "assistant"}
_RESERVED_TAG = re.compile(r"<(?=/?(?:tool|call)>)", re.IGNORECASE)
_REQUESTING_ROLES = ("system", "user", "summary")
_CALLS_PER_CHECK = 16  # allows for a retry, fallback models and retries with a smaller prompt
_MAX_TOPIC_CHARS = 500
_RESERVED_TOKENS = 8000  # for the instruction, the tool, the call and the reply


class ToolCheck(TypedDict):
    """The verdict on one tool call. It is a dict, so that any checkpointer can store it."""

    id: str | None
    name: str
    args: dict[str, Any]
    verdict: Literal["allowed", "blocked", "unchecked"]
    reason: str
    quote: str | None
    source: str | None
    is_reviewed: bool


class _CheckReply(BaseModel):
    reason: str
    verdict: Literal["allow", "block"]
    quote: str


_PARSER = StrictJsonParser(pydantic_object=_CheckReply)


def get_tool_definitions(tools: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """Map each tool's name to its description and schema. Provider built-in tools have neither, and are omitted."""
    functions = []
    for tool in tools:
        with suppress(ValueError, KeyError):
            functions.append(convert_to_openai_tool(tool)["function"])
    return {function["name"]: function for function in functions}


async def check_tool_call(
    call: ToolCall,
    definition: Mapping[str, Any] | None,
    chat: Sequence[BaseMessage],
    grounding: Grounding | None,
    llm: Model,
    run: RunContext,
) -> ToolCheck:
    """Judge `call` with `llm`. The verdict is `unchecked` if a request fails, or if both attempts quote no source.

    `grounding` is also searched for the call itself, because the user's question may not find a rule about it.
    """
    window = run.get_context_window(llm)
    budget, turns = TokenBudget(max(window // 2, window - _RESERVED_TOKENS)), [*map(_read_turn, chat)]
    tool = Source(text=_format_json(definition) if definition else "No description is available.", source="tool schema")
    proposal = Source(text=_format_call(call), source="call")

    topic = f"{proposal.text} {(definition or {}).get('description', '')}"[:_MAX_TOPIC_CHARS]

    async def ask_model() -> ToolCheck:
        document_tokens = max(budget.tokens // 2, budget.tokens - count_source_tokens(turns))
        documents = await grounding.select_passages(document_tokens, topic) if grounding else []
        shown = _fit_turns([turn for turn in turns if turn.text], budget.tokens - count_source_tokens(documents))
        # The prefix keeps a document that is named "user" or "system" from counting as such a turn.
        quotable = [Source(text=item.text, source=f"document:{item.source}") for item in documents]
        read = partial(_read_verdict, call, [*shown, *quotable, tool, proposal])
        prompt = _build_prompt(shown, documents, tool, proposal)
        return await run.request_parsed_reply(llm, prompt, read, "check_tool_call")

    run.extend_call_budget(_CALLS_PER_CHECK)
    try:
        grounding = await grounding.search(topic) if grounding else None
        return await budget.call_with_shrinking(ask_model)
    except Exception as error:
        return build_unchecked(call, describe_recoverable_error(error))


def build_unchecked(call: ToolCall, cause: str) -> ToolCheck:
    return ToolCheck(
        id=call["id"],
        name=call["name"],
        args=call["args"],
        verdict="unchecked",
        reason=f"It could not be checked: {cause}",
        quote=None,
        source=None,
        is_reviewed=False,
    )


def find_check(message: BaseMessage, call: ToolCall) -> ToolCheck | None:
    """Return the latest check of `call` on `message`.

    Some models reuse IDs, so equal name and arguments are preferred.
    """
    checks: list[ToolCheck] = [
        item for item in message.response_metadata.get(CHECKS_KEY, []) if item["id"] == call["id"]
    ]
    return next(reversed([check for check in checks if is_same_call(check, call)] or checks), None)


def is_same_call(check: ToolCheck, call: ToolCall) -> bool:
    return (check["name"], check["args"]) == (call["name"], call["args"])


def format_check(check: ToolCheck) -> str:
    """Format the reason and the quote on one line."""
    quote = f" Quote from {check['source']}: {_format_json(check['quote'])}" if check["quote"] else ""
    return escape_line(check["reason"] + quote)


def build_block_message(check: ToolCheck) -> ToolMessage:
    """Return the error that the agent reads instead of the tool's result."""
    advice = prompts.BLOCK_ADVICE if check["verdict"] == "blocked" else prompts.UNCHECKED_ADVICE
    return ToolMessage(
        f"{prompts.CALL_NOT_RUN} {format_check(check)}\n{advice}",
        tool_call_id=check["id"] or "",
        name=check["name"],
        status="error",
        additional_kwargs={"lc_source": _BLOCK_SOURCE},
    )


def is_block_message(message: BaseMessage) -> bool:
    return message.additional_kwargs.get("lc_source") == _BLOCK_SOURCE


def _format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _format_call(call: ToolCall) -> str:
    return f"{call['name']}({_format_json(call['args'])})"


def _read_turn(message: BaseMessage) -> Source:
    """Return the text of `message`, with its attached documents and tool calls. `source` is its role."""
    role = _ROLES.get(message.type, message.type)
    if is_generated_summary(message):
        role = "summary"
    elif isinstance(message, ToolMessage) and message.name:
        role = f"tool:{message.name}"
    text = get_message_text(message)
    documents = extract_sources(message) if isinstance(message.content, list) else []
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    lines = [text, *(item.text for item in documents if item.text not in text)]
    return Source(text="\n".join([*lines, *(f"calls {_format_call(call)}" for call in calls)]).strip(), source=role)


def _fit_turns(turns: Sequence[Source], tokens: int) -> list[Source]:
    """Truncate the oldest tool results, then other turns, until `turns` fit in `tokens`.

    System prompts are kept whole.
    """
    fitted, excess = list(turns), sum(estimate_tokens(turn.text) for turn in turns) - tokens
    for index, turn in sorted(enumerate(turns), key=lambda item: not item[1].source.startswith("tool")):
        if excess > 0 and turn.source != "system":
            size = estimate_tokens(turn.text)
            kept_chars = len(turn.text) * max(0, size - excess) // size
            fitted[index] = Source(text=f"{turn.text[:kept_chars]}[…]", source=turn.source)
            excess -= size
    return fitted


def _build_prompt(
    turns: Sequence[Source], documents: Sequence[Source], tool: Source, proposal: Source
) -> list[BaseMessage]:
    transcript = "".join(f"<turn from={_escape(turn.source)}>{_escape(turn.text)}</turn>\n" for turn in turns)
    suffix = f"<tool>{_escape(tool.text)}</tool>\n<call>{_escape(proposal.text)}</call>"
    sources = _RESERVED_TAG.sub("< ", format_sources(documents))
    if all(item.number for item in documents):  # only `context`, which the next check repeats
        transcript = sources + transcript
    else:  # search results differ for each call, so they follow the cacheable prefix
        suffix = sources + suffix
    instruction = prompts.CHECK_TOOL_CALL_WITH_DOCUMENTS if documents else prompts.CHECK_TOOL_CALL
    return [SystemMessage(instruction), build_cacheable_message(HumanMessage(""), transcript, suffix)]


def _escape(text: str) -> str:
    return _RESERVED_TAG.sub("< ", escape_tags(text))


def _read_verdict(call: ToolCall, sources: Sequence[Source], reply: Reply) -> ToolCheck:
    """Parse `reply` and locate its quote in `sources`.

    An "allow" must quote a turn in `_REQUESTING_ROLES`, if any exists.
    """
    parsed = _PARSER.parse_reply(reply)
    if parsed.verdict == "allow":
        sources = [source for source in sources if source.source in _REQUESTING_ROLES] or sources
    # Search assistant turns and the call last, because they may only repeat text from an original source.
    quoted, _ = find_quotes([parsed.quote], sorted(sources, key=lambda source: source.source in MODEL_WRITTEN_SOURCES))
    if not quoted:
        expected = "a user or system turn" if parsed.verdict == "allow" else "the conversation, the tool or the call"
        raise OutputParserException(f"the quote {parsed.quote[:80]!r} is not in {expected}")
    return build_unchecked(call, "") | {
        "verdict": "allowed" if parsed.verdict == "allow" else "blocked",
        "reason": parsed.reason,
        "quote": " … ".join(quoted[0].quotes),
        "source": quoted[0].source,
    }
