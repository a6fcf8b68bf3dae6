"""Splits the result of `with_structured_output`, so that a reply can be verified before it is parsed."""

from contextlib import suppress
from functools import partial, reduce
from operator import methodcaller, or_
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableSequence, RunnableWithFallbacks

from langchain_cove.providers.base import Client
from langchain_cove.runtime.errors import InputError


def split_pipeline(llm: Any, add_schema: methodcaller, config: RunnableConfig, timeout: float) -> tuple[Any, Any]:
    """Split `add_schema(llm)` into the model call and the parser, keeping any fallbacks around the model call."""
    if isinstance(llm, RunnableWithFallbacks):
        branches = [split_pipeline(branch, add_schema, config, timeout) for branch in llm.runnables]
        models, parsers = zip(*branches, strict=True)
        model = llm.model_copy(update={"runnable": models[0], "fallbacks": models[1:]})
        return model, RunnableLambda(partial(_parse_with_any, parsers))
    # A configurable model: resolve it from `config`.
    if not isinstance(structured := add_schema(llm), RunnableSequence):
        structured = add_schema(Client(llm, config, timeout).model)
    if not isinstance(structured, RunnableSequence):
        raise InputError(f"llm.with_structured_output must return `model | parser`, not {type(structured).__name__}")
    return structured.first, reduce(or_, structured.steps[1:])


def _parse_with_any(parsers: tuple[Runnable[AIMessage, Any], ...], message: AIMessage) -> Any:
    """Try each fallback's parser, because one that expects another provider's format raises or returns None."""
    for parser in parsers:
        with suppress(Exception):
            if (parsed := parser.invoke(message)) is not None:
                return parsed
    return parsers[0].invoke(message)
