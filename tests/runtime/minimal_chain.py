"""A minimal chain, for testing the runtime in isolation."""

import asyncio

from langchain_core.messages import HumanMessage

from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.context import RunLimits
from langchain_cove.runtime.parsing import Reply
from langchain_cove.runtime.runnable import StreamingRunnable


class MinimalChain(StreamingRunnable):
    """Sends every input text as a concurrent prompt, and returns the `Reply` objects."""

    stage = "calls"

    def __init__(self, llm, streams=False, **limits):
        super().__init__(RunLimits(**limits))
        self.llm, self.streams = llm, streams

    def get_children(self):
        return [self.llm]

    async def produce_chunks(self, inputs, run):
        texts = await anext(inputs)
        run.extend_call_budget(len(texts))
        on_token = (lambda token: None) if self.streams else None
        replies = await gather(run.call(self.llm, [HumanMessage(text)], on_token=on_token) for text in texts)
        self.usage = run.usage
        yield list(map(Reply.from_output, replies))


def echo_prompt(messages):
    return messages[-1]["content"]


def reply_in_sequence(*replies):
    """Return a responder that yields `replies` in order, and then repeats the last one."""
    remaining = list(replies)
    return lambda messages: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def invoke_sync(chain, texts):
    return chain.invoke(texts)


def invoke_async(chain, texts):
    return asyncio.run(chain.ainvoke(texts))


def get_texts(replies):
    assert not any(reply.is_truncated for reply in replies)
    return [reply.text for reply in replies]
