"""Renders a running chain as incremental HTML updates for the web page."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from langchain_cove.runtime.concurrency import Fanout, run_in_thread
from langchain_cove.runtime.retry import wait_listener
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.verification.result import VerificationError

_MIN_INTERVAL_SECONDS = 0.08
_IDLE_TO_RENDER_RATIO = 4  # every view is rendered in full, so a long draft is rendered less often

Renderer = Callable[[Any, bool], tuple[list[str], str]]
"""Maps a result and `is_provisional` to HTML blocks and the text for the Copy button."""


async def emit_views(chunks: Any, render: Renderer, events: Fanout[dict[str, Any]]) -> None:
    """Emit `{"waiting"}` and `{"blocks", "copy"}` events. An unchanged block is sent as its previous index."""
    received: list[Any] = []
    previous_indices: dict[str, int] = {}
    has_new_chunks = asyncio.Event()

    async def emit_view(result: Any, is_provisional: bool) -> None:
        nonlocal previous_indices
        blocks, copy_text = await run_in_thread(lambda: render(result, is_provisional))
        events.emit({"blocks": [previous_indices.pop(block, block) for block in blocks], "copy": copy_text})
        previous_indices = {block: index for index, block in enumerate(blocks)}

    async def emit_progress() -> None:
        while await has_new_chunks.wait():
            has_new_chunks.clear()
            start_time, received[:] = time.monotonic(), [concat_chunks(received)]
            await emit_view(received[0], is_provisional=True)
            await asyncio.sleep(_MIN_INTERVAL_SECONDS + _IDLE_TO_RENDER_RATIO * (time.monotonic() - start_time))

    wait_listener.set(lambda notice: events.emit({"waiting": notice}))
    progress_task = asyncio.create_task(emit_progress())
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                received.append(chunk)
                has_new_chunks.set()
    except VerificationError as error:
        progress_task.cancel()
        await emit_view(error.result, is_provisional=False)
        raise
    finally:
        progress_task.cancel()
    await emit_view(concat_chunks(received), is_provisional=False)
