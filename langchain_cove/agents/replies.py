"""The sources that generate a turn's replies, and the formats that a reply may have."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import message_chunk_to_message
from langchain_core.outputs import LLMResult

from langchain_cove.agents.grounding import Grounding
from langchain_cove.agents.hidden import restore_hidden
from langchain_cove.models import Model
from langchain_cove.runtime.context import RunContext, describe_recoverable_error
from langchain_cove.runtime.errors import CallError
from langchain_cove.verification.result import VerificationError, VerificationResult

_MAX_REPLY_CALLS = 8  # each fallback model that is tried counts as a call


@dataclass(frozen=True)
class ReplyFormat:
    """The forms that a reply may take besides text.

    `tools` are those that the caller runs. `schema` describes a JSON reply. `answer_tools` maps the name of each tool
    whose arguments are the answer to its schema. `echo_tools` names other tools whose results repeat the model's own
    text, and so are not sources.
    """

    tools: Sequence[Any] = ()
    schema: Mapping[str, Any] | None = None
    answer_tools: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    echo_tools: Collection[str] = ()


class ReplySource(Protocol):
    """Generates the replies of one turn. `format` describes the latest reply."""

    @property
    def format(self) -> ReplyFormat: ...

    async def generate(self, chat: list[BaseMessage], feedback: list[BaseMessage], run: RunContext) -> AIMessage:
        """Reply to `chat` followed by `feedback`. After feedback, an empty reply raises `CallError`."""

    def can_block(self, tool_name: str) -> bool:
        """Return whether the caller stops a blocked call to this tool, so that the call may stay in the message."""


@dataclass(frozen=True)
class ModelSource:
    """A `ReplySource` backed by a chat model.

    Its caller runs every returned tool call, so none can be blocked later.
    """

    llm: Model
    format: ReplyFormat
    grounding: Grounding | None = None

    async def generate(self, chat: list[BaseMessage], feedback: list[BaseMessage], run: RunContext) -> AIMessage:
        run.extend_call_budget(_MAX_REPLY_CALLS)
        call_model = partial(run.call, self.llm, purpose="redraft" if feedback else "draft")
        with convert_draft_errors():
            messages = [*restore_hidden(chat, with_content=True), *feedback]
            output = await (self.grounding.send(messages, call_model) if self.grounding else call_model(messages))
        reply = output if isinstance(output, AIMessage) else AIMessage(output)
        return require_content(reply) if feedback else reply

    def can_block(self, tool_name: str) -> bool:
        return False


@contextmanager
def convert_draft_errors() -> Iterator[None]:
    """Raise a recoverable error as a `VerificationError` whose result has no draft."""
    try:
        yield
    except Exception as error:
        cause = describe_recoverable_error(error)
        raise VerificationError(f"there is no draft: {cause}", VerificationResult(errors=[cause])) from error


def require_content(reply: AIMessage | None) -> AIMessage:
    if reply is None or not (reply.tool_calls or reply.text.strip()):
        raise CallError("the model's reply was empty")
    return reply


class ReplyRecorder(BaseCallbackHandler):
    """Records the drafting model's message, for its usage and metadata."""

    run_inline = True
    reply: Any = AIMessage("")

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        self.reply = message_chunk_to_message(getattr(response.generations[0][0], "message", self.reply))
