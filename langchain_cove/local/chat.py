"""A chat model that runs in this process."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, ModelProfile
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import Field

from langchain_cove.runtime.errors import SetupError
from langchain_cove.runtime.parsing import EXPECTED_REPLY

if TYPE_CHECKING:
    from langchain_cove.local.engine import Engine

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
REPLY_PREFILL = "reply_prefill"
"""The key in a message's `additional_kwargs` whose value prefills the reply."""
ONE_ENTRY = "one_entry"
"""An `EXPECTED_REPLY` value: close the JSON object after its first value, because a small model would invent more."""
REPLY_CONTINUATION = "reply_continuation"
"""The key of a prefix with which a `ONE_ENTRY` reply continues to the end of its object."""
_MAX_LINE_TOKENS = 150
_OBJECT_START = re.compile(r"\s*(```\w*\s*)?(?=\{)")
_FIRST_VALUE_START = re.compile(r'\{"\w+":\s*(?=["[])')


class EmbeddedChatModel(BaseChatModel):
    """Runs a Hugging Face chat model with greedy decoding. Concurrent calls are batched and share a prefix cache.

    Attributes:
        model: A model name on the Hugging Face hub, or a directory.
        max_new_tokens: The maximum length of a reply.
        device: A PyTorch device. By default, a GPU if one is available.
        int8: Whether to compute in int8 on an x86 CPU.
        profile: Its `max_input_tokens` bounds the chains' prompts: longer ones take minutes and gigabytes of cache.
    """

    model: str = DEFAULT_MODEL
    max_new_tokens: int = 768
    device: str | None = None
    int8: bool = True
    profile: ModelProfile | None = Field(default_factory=lambda: ModelProfile(max_input_tokens=8192), exclude=True)

    @property
    def _llm_type(self) -> str:
        return "cove-embedded"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "max_new_tokens": self.max_new_tokens, "int8": self.int8}

    def load(self) -> Self:
        """Download and load the weights now, instead of on the first call."""
        self._get_engine()
        return self

    def _get_engine(self) -> "Engine":
        from langchain_cove.local.engine import get_engine

        engine = get_engine(self.model, self.device, self.int8)
        if not engine.tokenizer.chat_template:
            raise SetupError(f"{self.model} has no chat template: name an instruction-tuned model")
        return engine

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        chunks = []
        for chunk in self._stream(messages, stop, **kwargs):
            chunks.append(chunk)
            if run_manager:  # the callback also raises if the call was cancelled, which stops generation
                run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return generate_from_stream(iter(chunks))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        engine = self._get_engine()
        hints = {key: value for message in messages for key, value in message.additional_kwargs.items()}
        reply_format, prefill = hints.get(EXPECTED_REPLY), hints.get(REPLY_PREFILL, "")
        max_tokens = kwargs.get("max_tokens") or (_MAX_LINE_TOKENS if reply_format == "line" else self.max_new_tokens)
        prompt = _encode_messages(engine.tokenizer, messages)
        find_end = partial(_find_reply_end, reply_format, stop or [], continuation=hints.get(REPLY_CONTINUATION))
        request = engine.submit_request(prompt, prefill, max_tokens, find_end, max(map(len, stop or [""])))
        for text in request:
            yield ChatGenerationChunk(message=AIMessageChunk(content=text))
        suffix = "}" if reply_format == ONE_ENTRY and not request.sent_text.rstrip().endswith("}") else ""
        reply_length = len(request.reply_tokens)
        total_length = len(prompt) + reply_length
        usage = UsageMetadata(input_tokens=len(prompt), output_tokens=reply_length, total_tokens=total_length)
        metadata = {"finish_reason": request.finish_reason, "model_name": self.model}
        last_chunk = AIMessageChunk(content=suffix, usage_metadata=usage, response_metadata=metadata)
        yield ChatGenerationChunk(message=last_chunk)


def _encode_messages(tokenizer: Any, messages: list[BaseMessage]) -> list[int]:
    """Apply the chat template. A special token inside a message is split by a space, so that it stays plain text."""
    from jinja2 import TemplateError

    special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    special_pattern = re.compile("|".join(map(re.escape, special_tokens)) or "(?!)")
    turns = []
    for message in messages:
        content = special_pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", message.text)
        turns.append({"role": convert_to_openai_messages([message])[0]["role"], "content": content})
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    try:
        return list(tokenizer.apply_chat_template(turns, **options))
    except TemplateError:  # some templates, such as Gemma's, reject the system role
        if len(turns) < 2 or turns[0]["role"] != "system":
            raise
        merged_turn = {**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}
        return list(tokenizer.apply_chat_template([merged_turn, *turns[2:]], **options))


def _find_reply_end(
    reply_format: str | None, stop: list[str], text: str, continuation: str | None = None
) -> int | None:
    """Return the index of a stop string, or the end of the line or JSON that `reply_format` expects, or None."""
    if indices := [text.index(string) for string in stop if string in text]:
        return min(indices)
    if reply_format == "line" and (line := re.match(r"\s*[^\s<].*[^:\n]\n", text)):
        return line.end() - 1
    is_one_entry = reply_format == ONE_ENTRY and not (continuation and text.startswith(continuation))
    first_value = _FIRST_VALUE_START.match(text) if is_one_entry else None
    if reply_format in ("json", ONE_ENTRY) and (start := first_value or _OBJECT_START.match(text)):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(text, start.end())[1]
    return None
