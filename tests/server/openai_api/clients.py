"""Calls a real server through OpenAI's Python client."""

from contextlib import contextmanager

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from langchain_cove.server import create_app
from tests.entry_points import serve_app

QUESTION = [{"role": "user", "content": "Name two capitals"}]
parametrize_stream = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Gateway:
    """One server whose application each test replaces, because a server takes 0.2 s to stop."""

    def __init__(self):
        self.app = create_app("local")

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def configure(self, llm=None, **options):
        self.app = create_app(llm, **options)
        return self.client


@contextmanager
def serve_gateway():
    gateway = Gateway()
    with serve_app(gateway) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0) as client:
        gateway.client = client
        yield gateway


def complete(client, messages=QUESTION, stream=False, **options):
    """Return the completion, merged from its chunks if `stream` is set. Validates it against the SDK's types."""
    if not stream:
        response = client.chat.completions.with_raw_response.create(model="any", messages=messages, **options)
        return ChatCompletion.model_validate_json(response.text, strict=True)
    options |= {"stream": True, "stream_options": {"include_usage": True}}
    state, verifications = ChatCompletionStreamState(), {}
    for chunk in client.chat.completions.create(model="any", messages=messages, **options):
        ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True)
        state.handle_chunk(chunk)
        verifications |= {choice.index: choice.verification for choice in chunk.choices if choice.finish_reason}
    completion = state.current_completion_snapshot
    for choice in completion.choices:
        choice.verification = verifications[choice.index]
    return completion


def capture_error(client, *arguments, **options):
    with pytest.raises(openai.APIError) as raised:
        complete(client, *arguments, **options)
    return raised.value


def build_tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


def build_json_format(**schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object", **schema}}}
