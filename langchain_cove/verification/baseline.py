"""Step 1: the draft, written by the model or taken from the input."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Unpack

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable

from langchain_cove.evidence.cited_pages import get_search_evidence
from langchain_cove.evidence.passages import SharedSources, split_sources
from langchain_cove.evidence.sources import Evidence, Source, pack_sources, validate_evidence
from langchain_cove.models import Model
from langchain_cove.profiles import NO_SOURCES_ERROR
from langchain_cove.runtime.concurrency import Fanout, run_in_thread
from langchain_cove.runtime.context import RunContext, describe_recoverable_error
from langchain_cove.runtime.errors import CallError, InputError, Refusal, describe_error
from langchain_cove.runtime.parsing import Reply, TextStream, get_message_text, strip_leading_reasoning
from langchain_cove.runtime.runnable import concat_chunks, join_input_chunks
from langchain_cove.verification import prompts
from langchain_cove.verification.combined_sources import CombinedSources
from langchain_cove.verification.context import Draft, SourcePool, VerificationContext
from langchain_cove.verification.events import DraftChunk
from langchain_cove.verification.formatting import format_prompt, format_sources
from langchain_cove.verification.inputs import (
    DraftRequest,
    Input,
    InputSchema,
    Request,
    read_context,
    read_request,
    validate_draft_size,
)
from langchain_cove.verification.prompts import Prompt
from langchain_cove.verification.questions import ListRequest, get_list_request
from langchain_cove.verification.result import VerificationError, VerificationResult
from langchain_cove.verification.search import search_for_request
from langchain_cove.verification.stage import Stage, StageOptions


class Baseline(Stage[Input, DraftChunk]):
    """Reads the input and streams its draft, which the model writes if the input has none.

    The input is a query string, an `AIMessage` as the draft, a chat, or a dict of `query`, `draft`, `context`,
    `chat_history`, `schema` and `messages`.

    - Two aliases of one field with different values raise `InputError`. So does an unknown field, unless the input has
      both a draft and a context.
    - Beside `messages`, only `context` is read, and `draft` if the assistant has not replied.
    - In a chat, the sources are the system messages, tool results, text documents, `search_result` blocks, text that
      the user pasted, and passages that the provider's own search quotes. Gemini's and OpenAI's web citations quote no
      source.
    - A chat's sources count beside the model's memory, which is not asked about the user's own affairs. `evidence`
      replaces both that memory and the text that the user pasted.
    - Assistant turns, a model-written summary of the history, and a user's premises or hearsay support nothing. A
      failed tool call supports only a report of its failure.
    - An attached image or PDF is not read, so a claim that nothing else supports is `unchecked`.
    - Leading reasoning, in `<think>` tags or before a lone `</think>`, is dropped. With `edit="none"` it stays and is
      checked. In a streamed draft, text before a lone tag has already been treated as ordinary text.
    - A draft may have 500,000 characters and 10,000 segments. The query, chat and context together may have 20,000,000
      characters.
    - A chat that needs a drafted reply is never shortened. If it is too long for the model, `VerificationError` is
      raised.

    Args:
        llm: The model that writes the draft.
        prompt: A replacement for the `baseline` prompt.
        context: Documents for every input that brings none.
        evidence: A retriever. The model searches it first, and drafts from the results.
        **options: `prompts`, `max_concurrency`, `max_calls` and `timeout`.
    """

    stage = "baseline"
    main_prompts = ("baseline",)
    InputType, OutputType = InputSchema, Any  # type: ignore[assignment]
    requires_sources = False
    """Whether to reject an input that has no sources, before any model is loaded or called."""
    keeps_chat_sources = False
    """Whether a chat's system messages and tool results remain sources beside `context`, instead of being replaced."""

    def __init__(
        self,
        llm: Model | str | None = None,
        prompt: Prompt | None = None,
        *,
        context: Any = None,
        evidence: Evidence | None = None,
        **options: Unpack[StageOptions],
    ) -> None:
        super().__init__(llm, prompt, **options)
        self.context = None if context is None else SharedSources(read_context(context) or [])
        self.evidence = get_search_evidence(validate_evidence(evidence))

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [self.llm, *filter(None, [self.evidence])]

    def produce_chunks(self, inputs: AsyncIterator[Input], run: RunContext) -> AsyncGenerator[DraftChunk, None]:
        return Fanout.stream(lambda output: self._emit_draft(inputs, run, output))

    async def _emit_draft(self, inputs: AsyncIterator[Input], run: RunContext, output: Fanout[DraftChunk]) -> None:
        first, emitter = await anext(inputs), _DraftEmitter(output)
        if isinstance(first, AIMessageChunk):
            output.emit(DraftChunk(self._prepare_request(Request())))
            return await emitter.forward_stream(first, inputs)
        value = join_input_chunks([first, *[chunk async for chunk in inputs]])
        request = await run_in_thread(lambda: read_request(value))  # a context may be many megabytes
        request = self._prepare_request(request)
        if request.draft is None and self.evidence is not None:
            request = await self._search_evidence(request, run)
        output.emit(DraftChunk(self._add_chat_sources(request)))
        if isinstance(request.draft, str):
            output.emit(DraftChunk(draft=request.draft))
        elif request.draft is not None:
            emitter.add_input_message(request.draft)
        else:
            llm = value.llm if isinstance(value, DraftRequest) else self.llm
            sources = SourcePool(replace(request, chat_sources=[]), None, run)  # the drafter reads the chat itself
            await self._write_draft(VerificationContext(self, llm, run, Draft(request), sources), emitter)
            output.emit(DraftChunk(usage=run.usage))

    def _prepare_request(self, request: Request) -> Request:
        """Return `request` with the default `context`. Raises `InputError` if it lacks required sources."""
        request = request if request.context is not None else replace(request, context=self.context)
        if self.requires_sources and request.context is None and not request.chat_sources:
            raise InputError(NO_SOURCES_ERROR)
        return request

    def _select_chat_sources(self, request: Request) -> list[Source]:
        """Return the sources in the chat that count beside `context` or search results."""
        is_replaced = request.context is not None and not self.keeps_chat_sources
        return [] if is_replaced else [source for source in request.chat_sources if source.source != "user"]

    def _add_chat_sources(self, request: Request) -> Request:
        """Apply `keeps_chat_sources` for the later stages. The drafter reads these sources in the chat itself."""
        if request.context is None or not (sources := self._select_chat_sources(request)):
            return request
        return replace(request, context=CombinedSources(request.context, sources))

    async def _search_evidence(self, request: Request, run: RunContext) -> Request:
        """Return `request` with the search results to draft from.

        A small model drafts a list of names from memory, because the names span more passages than it can read.
        Each is then searched for and verified, and list completion reads the passages in rounds. A follow-up is
        always searched for, because such a model mistakes "And Ann?" for a request for names.
        """
        context = VerificationContext(self, self.llm, run, Draft(request), SourcePool(request, self.evidence, run))
        is_follow_up = sum(turn.type == "human" for turn in request.chat) > 1
        may_skip_search = not (self.profile.reads_whole_answers or is_follow_up)
        if may_skip_search and isinstance(parsed := await get_list_request(context), ListRequest):
            request = replace(request, list_request=parsed)
            if parsed.claim:
                return request
        try:
            retrieved = await search_for_request(context)
        except Exception as error:
            raise _build_no_draft_error(describe_recoverable_error(error), request, run) from error
        if tokens := self.profile.draft_source_tokens:
            retrieved = next(pack_sources(split_sources(retrieved), tokens), [])
        return replace(request, retrieved=retrieved)

    async def _write_draft(self, context: VerificationContext, emitter: "_DraftEmitter") -> None:
        run, request = context.run, context.draft.request

        async def build_prompt() -> list[BaseMessage]:
            passages = await context.sources.select_passages(
                [request.query], request.retrieved or [], context.budget.tokens
            )
            sources, chat = format_sources(passages), request.chat
            if request.retrieved is not None:
                sources = (sources or "The search found no sources.\n") + prompts.GROUNDING
                sources += prompts.NOTE_CHAT_SOURCES * bool(self._select_chat_sources(request))
            if not chat:
                if request.context or "context" in self.prompts["baseline"].input_variables:
                    return format_prompt(self.prompts, "baseline", query=request.query, context=sources)
                chat = format_prompt(self.prompts, "baseline", query=request.query)
            index = sum(1 for _ in takewhile(lambda message: message.type == "system", chat))
            return [*chat[:index], *[SystemMessage(sources)] * bool(sources), *chat[index:]]

        async def call_model(prompt: list[BaseMessage]) -> None:
            on_token = emitter.add_token if run.can_stream(context.llm, prompt) else None
            await run.call_with_retry(context.llm, prompt, purpose="draft", on_token=on_token, parse=emitter.add_reply)

        try:
            await context.send(build_prompt, call_model)
        except Exception as error:
            cause = describe_recoverable_error(error)
            if not emitter.text:
                raise _build_no_draft_error(cause, request, run) from error
            emitter.mark_truncated(cause)  # streamed text cannot be retracted


def _build_no_draft_error(cause: str, request: Request, run: RunContext) -> VerificationError:
    result = VerificationResult(query=request.query, answer_status="withheld", errors=[cause], usage=run.usage)
    return VerificationError(f"there is no draft: {cause}", result)


class _DraftEmitter:
    """Emits a reply as `DraftChunk`s while it grows, without its leading reasoning."""

    def __init__(self, output: Fanout[DraftChunk]) -> None:
        self._output = output
        self._received = self.text = ""

    def add_token(self, token: str) -> None:
        self._received += token
        if delta := token if self.text else strip_leading_reasoning(self._received):
            self.text += delta
            self._output.emit(DraftChunk(draft=delta))

    def add_reply(self, message: Any) -> None:
        """Emit the part of the complete `message` that was not streamed."""
        reply = Reply.from_output(message)
        if reply.text.startswith(self._received):
            self.add_token(reply.text[len(self._received) :])
        elif "".join(reply.text.split()) != "".join(self._received.split()):
            raise CallError("the model's reply differs from the tokens that it streamed")
        validate_draft_size(len(self.text))
        if not self.text:
            self._received = ""
            raise CallError("the model's reply was empty")
        if reply.is_truncated:
            self.mark_truncated("the model reached its token limit, or did not finish")

    def add_input_message(self, message: AIMessage) -> None:
        """Emit a reply that the caller supplied as the draft. The text of a refusal is still verified."""
        try:
            self.add_reply(message)
        except CallError as error:
            if not (isinstance(error, Refusal) and (text := get_message_text(message)).strip()):
                raise InputError(f"the message is not a draft: {error}") from error
            self.add_token("" if self._received else text)
            self.mark_truncated(str(error))

    async def forward_stream(self, first: AIMessageChunk, remaining: AsyncIterator[Any]) -> None:
        """Emit a draft that the previous step of a sequence is still writing."""
        chunks, stream = [first], TextStream()
        self.add_token(stream.extract_text(first.content))
        try:
            async for chunk in remaining:
                chunks.append(chunk)
                self.add_token(stream.extract_text(chunk.content))
        except Exception as error:
            if not self.text:
                raise
            return self.mark_truncated(describe_error(error))
        self.add_input_message(concat_chunks(chunks))

    def mark_truncated(self, cause: str) -> None:
        self._output.emit(DraftChunk(truncation_error=f"the draft was cut off: {cause}"))
