"""The callback handler that observes the model calls inside one request, at any nesting depth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult

from langchain_cove.providers import ollama
from langchain_cove.providers.base import Client, get_adapter_by_name
from langchain_cove.providers.errors import classify_error
from langchain_cove.runtime.errors import PromptTooLong
from langchain_cove.runtime.parsing import TextStream, get_finish_reason, is_complete
from langchain_cove.runtime.retry import RequestTimer, current_timer
from langchain_cove.runtime.usage import UsageTracker

# These `ls_provider` values report finish reasons and real token counts. A fake or custom model may report neither.
_VALIDATED_PROVIDERS = {
    "openai", "azure", "anthropic", "anthropic-bedrock", "amazon_bedrock", "google_genai", "google_vertexai", "ollama",
    "groq", "mistral", "fireworks", "together", "deepseek", "xai", "openrouter",
}  # fmt: skip


@dataclass(eq=False)
class CallMonitor(BaseCallbackHandler):
    """Charges calls and tokens, validates replies, and aborts a cancelled request."""

    run_inline = True
    raise_error = True

    timer: RequestTimer
    client: Client
    usage_tracker: UsageTracker
    stage: str
    is_first_call_charged: bool
    on_token: Callable[[str], None] | None
    _last_reply: AIMessage | None = None
    _truncated_prompt_tokens: int | None = None
    _calls: dict[UUID, tuple[str, list[BaseMessage]]] = field(default_factory=dict)  # Provider name and prompt.
    _streamed_calls: set[UUID] = field(default_factory=set)
    _charged_calls: set[UUID] = field(default_factory=set)  # Refunded if throttled, since their retries are charged.
    _stream: TextStream = field(default_factory=TextStream)

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        self.timer.raise_if_cancelled()

    on_tool_start = on_chain_start

    def on_llm_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self.timer.raise_if_cancelled()
        if not self.is_first_call_charged:
            self.usage_tracker.charge_call(self.stage)
            self._charged_calls.add(run_id)
        self.is_first_call_charged = False
        self.timer.restart_timeout()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, metadata: Any = None, **kwargs: Any
    ) -> None:
        self.on_llm_start(run_id=run_id)
        if current_timer.get() is self.timer:  # A nested chain validates its own replies.
            self._calls[run_id] = (metadata or {}).get("ls_provider", ""), messages[0]

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        self.timer.raise_if_cancelled()
        self._streamed_calls.add(run_id)
        if self.on_token:
            self.on_token(self._stream.extract_text(chunk.message.content) if hasattr(chunk, "message") else str(token))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        info = classify_error(error) if run_id in self._charged_calls and isinstance(error, Exception) else None
        if info and info.kind == "throttled":
            self.usage_tracker.refund_call(self.stage)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if not (response.generations and response.generations[0]):
            return
        generation = response.generations[0][0]
        if not isinstance(reply := getattr(generation, "message", None), AIMessage):  # A completion model.
            self._last_reply = AIMessage(generation.text, response_metadata=generation.generation_info or {})
            return
        if reply.usage_metadata:
            self.usage_tracker.charge_tokens(self.stage, reply.usage_metadata)
        if run_id in self._calls:
            self._last_reply = reply
            provider, prompt = self._calls.pop(run_id)
            if provider in _VALIDATED_PROVIDERS:
                self._validate_reply(provider, prompt, reply, run_id in self._streamed_calls)

    def _validate_reply(self, provider: str, prompt: list[BaseMessage], reply: AIMessage, has_streamed: bool) -> None:
        """Flag a stream that ended without a finish reason, and a prompt that the provider truncated."""
        is_required = vars(self.client.model).get("require_finish_signal") is not False and not get_finish_reason(reply)
        if is_required and get_adapter_by_name(provider).expects_finish_reason(reply, has_streamed):
            reply.response_metadata["finish_reason"] = "dropped"
        adapter = get_adapter_by_name("ollama" if ollama.has_fingerprint(reply) else provider)
        usage, text = reply.usage_metadata, "\n".join(message.text for message in prompt)
        if usage and "input_tokens" in usage and adapter.is_prompt_truncated(text, usage, self.client.state):
            self._truncated_prompt_tokens = usage["input_tokens"]

    def validate_output(self, output: Any) -> Any:
        """Return the request's `output`, or raise `PromptTooLong` if the provider truncated the prompt."""
        if tokens := self._truncated_prompt_tokens:
            raise PromptTooLong(f"the model read only {tokens:,} tokens of the prompt: widen its context window")
        reply = self._last_reply
        if isinstance(output, str) and reply and reply.text == output and not is_complete(reply):
            return reply  # A string from a parser or a completion model cannot carry the finish reason.
        return output


class StreamingCallMonitor(CallMonitor):
    """Defines the two methods that make a chat model stream under `invoke`, which unlike `stream` uses the cache."""

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter
