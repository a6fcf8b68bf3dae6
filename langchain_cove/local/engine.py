"""Continuous batching: one thread runs a chat model for all its callers."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue

from langchain_core.exceptions import ContextOverflowError

from langchain_cove.local.attention import Generation
from langchain_cove.local.decoding import BatchDecoder, SequentialDecoder, supports_batching
from langchain_cove.local.loading import cache_loader, load_pretrained, run_inference
from langchain_cove.runtime.forks import register_fork_handler

_MAX_BATCH_SIZE = 12


@dataclass(eq=False)
class GenerationRequest:
    """Iterates over the reply's text. `find_end(text)` returns the reply's length, or None while it is incomplete."""

    generation: Generation
    prompt_length: int
    max_new_tokens: int
    find_end: Callable[[str], int | None]
    buffered_chars: int
    """The number of trailing characters that are not sent until the reply ends: they may begin a stop string."""
    sent_text: str = ""
    finish_reason: str | None = None
    events: SimpleQueue[str | BaseException | None] = field(default_factory=SimpleQueue)

    @property
    def reply_tokens(self) -> list[int]:
        return self.generation.tokens[self.prompt_length :][: self.max_new_tokens]

    def __iter__(self) -> Iterator[str]:
        try:
            while isinstance(event := self.events.get(), str):
                yield event
            if event is not None:
                raise event
        finally:
            self.finish_reason = self.finish_reason or "abandoned"


class Engine:
    """Adds requests to the running batch as they arrive, and removes them as they finish."""

    def __init__(self, name: str, device: str | None, int8: bool) -> None:
        self.tokenizer, model = load_pretrained(name, "AutoModelForCausalLM", device, int8)
        self._decoder = BatchDecoder(model) if supports_batching(model.config) else SequentialDecoder(model)
        self._max_length = getattr(model.config.get_text_config(), "max_position_embeddings", 8192)
        eos_ids = model.generation_config.eos_token_id
        self._eos_ids = {*(eos_ids if isinstance(eos_ids, list) else [eos_ids]), self.tokenizer.eos_token_id}
        self._start_thread()
        register_fork_handler(self._start_thread)

    def _start_thread(self) -> None:
        self._pending: SimpleQueue[GenerationRequest] = SimpleQueue()
        threading.Thread(target=self._serve_requests, name="cove-engine", daemon=True).start()

    def submit_request(
        self, prompt: list[int], prefill: str, max_tokens: int, find_end: Callable[[str], int | None], stop_length: int
    ) -> GenerationRequest:
        """Queue a request whose reply starts with `prefill`. `stop_length` is the length of the longest stop string."""
        tokens = prompt + self.tokenizer.encode(prefill, add_special_tokens=False, split_special_tokens=True)
        budget = self._max_length - len(tokens) - 8  # speculative tokens need positions too
        if budget < 1:
            raise ContextOverflowError(f"the prompt has {len(prompt)} tokens, and the model reads {self._max_length}")
        request = GenerationRequest(Generation(tokens), len(prompt), min(max_tokens, budget), find_end, stop_length)
        self._pending.put(request)
        return request

    def _serve_requests(self) -> None:
        running: list[GenerationRequest] = []
        while True:
            # Add one request per step, so that the next can reuse its prefix cache.
            if not running or (len(running) < _MAX_BATCH_SIZE and not self._pending.empty()):
                running.append(self._pending.get())
            if running := [request for request in running if not request.finish_reason]:
                self._run_step(running)
                running = [request for request in running if not request.finish_reason]

    def _run_step(self, running: list[GenerationRequest]) -> None:
        try:
            run_inference(self._decoder.decode_step, [request.generation for request in running])
            for request in running:
                self._send_new_text(request)
        except Exception as error:
            for request in running:
                request.finish_reason = "error"
                request.events.put(error)

    def _send_new_text(self, request: GenerationRequest) -> None:
        tokens = request.reply_tokens
        eos_index = next((index for index, token in enumerate(tokens) if token in self._eos_ids), None)
        text = self.tokenizer.decode(tokens[:eos_index], skip_special_tokens=True, clean_up_tokenization_spaces=False)
        end = request.find_end(text)
        if eos_index is not None or end is not None:
            request.finish_reason = "stop"
        elif len(tokens) >= request.max_new_tokens:
            request.finish_reason = "length"
        else:
            end = -request.buffered_chars or None
        text = text[:end].rstrip("\N{REPLACEMENT CHARACTER}")  # a character can span several tokens
        if new_text := text[len(request.sent_text) :]:
            request.sent_text = text
            request.events.put(new_text)
        if request.finish_reason:
            self._decoder.finish_generation(request.generation)
            request.events.put(None)


get_engine = cache_loader(Engine)
