import asyncio

import pytest

from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import Oracle, get_stage


@pytest.fixture
def make_model():
    """Return a factory for `Oracle`-backed chat models with per-stage overrides.

    Each keyword in `stage_replies` maps a prompt name to a reply, an exception to raise, or a function of the messages.
    A reply of `None` falls back to the `Oracle`.
    """

    def build_model(draft=None, facts=None, **stage_replies):
        oracle = Oracle(draft, facts) if facts else Oracle(draft)

        def respond(messages):
            reply = stage_replies.get(get_stage(messages), oracle)
            if isinstance(reply, Exception):
                raise reply
            reply = reply(messages) if callable(reply) else reply
            return oracle(messages) if reply is None else reply

        return FunctionChatModel(respond)

    return build_model


async def _collect_astream(chain, chain_input):
    return concat_chunks([chunk async for chunk in chain.astream(chain_input)])


async def _collect_astream_events(chain, chain_input):
    return [event async for event in chain.astream_events(chain_input)][-1]["data"]["output"]


INTERFACES = {
    "invoke": lambda chain, chain_input: chain.invoke(chain_input),
    "ainvoke": lambda chain, chain_input: asyncio.run(chain.ainvoke(chain_input)),
    "batch": lambda chain, chain_input: chain.batch([chain_input])[0],
    "abatch": lambda chain, chain_input: asyncio.run(chain.abatch([chain_input]))[0],
    "stream": lambda chain, chain_input: concat_chunks(list(chain.stream(chain_input))),
    "astream": lambda chain, chain_input: asyncio.run(_collect_astream(chain, chain_input)),
    "astream_events": lambda chain, chain_input: asyncio.run(_collect_astream_events(chain, chain_input)),
}


@pytest.fixture(params=INTERFACES)
def run_chain(request):
    return INTERFACES[request.param]
