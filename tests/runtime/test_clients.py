"""Sync or async dispatch: LangChain's thread pool is small, and some Runnables are async only."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tools import BaseTool, Tool

from langchain_cove.models import load_model
from langchain_cove.providers.base import Client
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.runnable import RateLimitedRunnable
from langchain_cove.testing import FunctionChatModel


def get_thread_name(_):
    return threading.current_thread().name


async def generate_async_reply(_):
    return "awaited"


class BlockingRetriever(BaseRetriever):
    def _get_relevant_documents(self, query):
        return get_thread_name(query)


class BlockingTool(BaseTool):
    def _run(self, query):
        return get_thread_name(query)


class CustomAsyncModel(FunctionChatModel):
    __module__ = "acme.models"

    async def _agenerate(self, *args, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("awaited"))])


@pytest.mark.parametrize(
    ("runnable", "expected"),
    [
        (RunnableLambda(get_thread_name), "cove"),
        (Tool("search", get_thread_name, ""), "cove"),
        (Tool("search", None, "", coroutine=generate_async_reply), "awaited"),
        (BlockingTool(name="search", description=""), "cove"),
        (BlockingRetriever(), "cove"),
        (CustomAsyncModel(get_thread_name), "awaited"),
    ],
    ids=["function", "sync tool", "async tool", "tool class", "sync retriever", "async model"],
)
def test_async_runnable_is_awaited_and_sync_runnable_runs_on_a_dedicated_thread(runnable, expected):
    for _ in range(2):
        output = asyncio.run(RateLimitedRunnable(runnable).ainvoke("?"))
        assert getattr(output, "content", output) == expected


def test_context_window_is_read_through_wrappers():
    llm = FunctionChatModel(str, profile={"max_input_tokens": 5000})
    assert Client(llm.bind(stop=["x"]).with_fallbacks([llm]), {}, 1).context_window == 5000


def test_context_window_follows_the_configured_alternative():
    small, large = (FunctionChatModel(str, profile={"max_input_tokens": size}) for size in (5000, 90_000))
    llm = small.configurable_alternatives(ConfigurableField("llm"), large=large)
    assert Client(llm, {"configurable": {"llm": "large"}}, 1).context_window == 90_000


@pytest.mark.parametrize(
    ("name", "base_url", "cause"), [(" ", None, "llm must be"), (7, None, "llm must be"), (None, "url", "base URL")]
)
def test_invalid_model_name_raises_input_error(name, base_url, cause):
    with pytest.raises(InputError, match=cause):
        load_model(name, base_url=base_url)
