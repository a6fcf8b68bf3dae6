"""A loopback model that bills each prompt by its provider's caching rules."""

import os
import time

from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle, format_fact

READ_PRICE, EXPLICIT_WRITE_PRICE = 0.1, 1.25
MIN_CACHED_CHARS = 4096  # 1,024 tokens
MODEL_NAMES = {
    "anthropic": None,
    "bedrock": "anthropic.claude-sonnet-4-5-20250929-v1:0",
    "openai": None,
    "gemini": None,
}


class BillingModel(LoopbackModel):
    """Anthropic and Bedrock cache only up to a breakpoint. OpenAI and Gemini cache any long common prefix.

    An entry can be read only after the first token of its reply is sent, so concurrent requests all miss.
    """

    def __init__(self, provider, respond, first_token=0.2, per_token=0.0):
        super().__init__(self._bill_request, first_token, per_token)
        self.provider, self._respond, self._entries, self.billed_chars = provider, respond, [], 0

    def _bill_request(self, messages):
        prompt, now = "".join(message["content"] for message in messages), time.monotonic()
        is_explicit = self.provider in ("anthropic", "bedrock")
        written = prompt[: self._find_breakpoint()] if is_explicit else prompt
        entries = [text for text, available_at in self._entries if available_at <= now]
        if is_explicit:
            read = max((len(text) for text in entries if written.startswith(text)), default=0)
        else:
            read = max((len(os.path.commonprefix([prompt, text])) for text in entries), default=0)  # noqa: RUF071
        read *= read >= MIN_CACHED_CHARS
        write_price = EXPLICIT_WRITE_PRICE if is_explicit else 1
        self.billed_chars += READ_PRICE * read + write_price * (len(written) - read) + len(prompt) - len(written)
        self._entries.append((written, now + self.first_token))
        return self._respond(messages)

    def _find_breakpoint(self):
        """Return the number of characters before the request's last breakpoint."""
        offset = breakpoint_offset = 0
        for content in [
            self.last_request.get("system", ""),
            *(item["content"] for item in self.last_request["messages"]),
        ]:
            for block in [{"text": content}] if isinstance(content, str) else content:
                offset += len(block.get("text", ""))
                breakpoint_offset = offset if block.keys() & {"cache_control", "cachePoint"} else breakpoint_offset
        return breakpoint_offset


def measure_billed_input(provider, run, sentence_count=200, source_chars=400_000):
    """Return the billed input as a multiple of the sources, for a draft in which every fifth sentence is wrong.

    `run(llm, draft, sources)` returns the answer. With `draft` as the model's reply, it may let the chain draft.
    """
    facts = [format_fact("code", f"Box {number}", f"K{number}") for number in range(sentence_count)]
    draft = " ".join(fact.replace(" is K", " is X") if index % 5 == 4 else fact for index, fact in enumerate(facts))
    filler = "Weather was mild that week. " * (source_chars // sentence_count // 28)
    sources = [f"{fact} {filler}" for fact in facts]
    with BillingModel(provider, Oracle(draft)) as server:
        llm = server.create_client(
            provider, MODEL_NAMES[provider], profile={"max_input_tokens": 400_000, "cache": {"explicit": True}}
        )
        assert run(llm, draft, sources) == " ".join(facts)
    return server.billed_chars / sum(map(len, sources)), server.requests
