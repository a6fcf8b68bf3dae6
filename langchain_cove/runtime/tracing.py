"""What traces and callback handlers receive: the purpose of each call, and the outcome of a verification."""

from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, BaseRunManager, CallbackManager, Callbacks
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langchain_core.utils.uuid import uuid7

PURPOSE_KEY = "cove_purpose"
OUTCOME_EVENT = "cove_outcome"
FAILED_OUTCOME: Mapping[str, Any] = {"passed": False, "score": None, "answer_status": None, "complete": False}
"""The outcome of a run that raised or was cancelled, and so returned no answer."""


def label_config(config: RunnableConfig, purpose: str, *, is_model: bool = True) -> RunnableConfig:
    """Return `config` with `purpose` as metadata, which nested runs inherit, and as the run name of a model."""
    labelled: RunnableConfig = {**config, "metadata": {**config.get("metadata", {}), PURPOSE_KEY: purpose}}
    return {**labelled, "run_name": purpose} if is_model else labelled


async def report_outcome(manager: BaseRunManager, outcome: Mapping[str, Any], *, dispatches_event: bool = True) -> None:
    """Add `outcome` to the metadata of the run of `manager`, which must not have ended, and dispatch it as an event.

    LangChain's callbacks accept metadata only when a run starts, and tracers ignore custom events. A tracer sends the
    metadata of the runs in its `run_map` again when they end.
    """
    outcome = {name: outcome[name] for name in FAILED_OUTCOME}
    for handler in manager.handlers:
        if isinstance(handler, BaseTracer | AsyncBaseTracer) and (run := handler.run_map.get(str(manager.run_id))):
            run.extra["metadata"] = run.metadata | outcome  # Other runs may share the existing dict.
    if dispatches_event:
        dispatcher = AsyncCallbackManager(manager.handlers, tags=manager.tags, metadata=manager.metadata)
        await dispatcher.on_custom_event(OUTCOME_EVENT, outcome, run_id=manager.run_id)


def reserve_run(config: RunnableConfig | None, local_callbacks: Callbacks) -> tuple[RunnableConfig, BaseRunManager]:
    """Return `config` with its run ID and handlers resolved, and a manager for the run that it will start.

    `BaseChatModel.stream` does not pass its run manager to `_stream`, and it creates the LangSmith tracer itself.
    """
    config = ensure_config(config)
    run_id, callbacks = config.get("run_id") or uuid7(), CallbackManager.configure(config.get("callbacks"))
    resolved = CallbackManager.configure(
        callbacks, local_callbacks, inheritable_tags=config["tags"], inheritable_metadata=config["metadata"]
    )
    manager = BaseRunManager(
        run_id=run_id,
        handlers=resolved.handlers,
        inheritable_handlers=[],
        tags=resolved.tags,
        metadata=resolved.metadata,
    )
    return {**config, "run_id": run_id, "callbacks": callbacks}, manager
