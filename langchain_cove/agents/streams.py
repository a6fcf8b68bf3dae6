"""Hides inner model calls from an agent's streams and from usage callbacks."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from contextvars import copy_context
from typing import TypeVar

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.runnables.config import RunnableConfig, ensure_config, patch_config, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM
from langsmith import tracing_context

from langchain_cove.runtime.concurrency import Fanout

T = TypeVar("T")


def build_nostream_config() -> RunnableConfig:
    """Return a copy of the current config under which calls are traced but not streamed.

    LangGraph honours `TAG_NOSTREAM`. `astream_events` does not, so its streaming handlers are removed as well.
    """
    config = ensure_config()
    callbacks = CallbackManager.configure(config.get("callbacks"), inheritable_tags=[TAG_NOSTREAM])
    for handler in list(callbacks.handlers):
        if hasattr(handler, "tap_output_aiter"):
            callbacks.remove_handler(handler)
    return patch_config(config, callbacks=callbacks)


@contextmanager
def suppress_streaming() -> Iterator[None]:
    token = var_child_runnable_config.set(build_nostream_config())
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def hide_from_context_callbacks(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Iterate `items` with tracing and context-variable callbacks, such as `get_usage_metadata_callback`, disabled."""

    async def forward_items(output: Fanout[T]) -> None:  # runs in a task, so the caller's context is unchanged
        for variable, value in copy_context().items():
            if isinstance(value, BaseCallbackHandler):
                variable.set(None)
        with tracing_context(enabled=False):
            async with aclosing(items):
                async for item in items:
                    output.emit(item)

    return Fanout.stream(forward_items)
