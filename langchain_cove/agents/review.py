"""Stops blocked calls in an agent's tool node, unless a person has overruled the block."""

import json
from collections.abc import Mapping
from typing import Any

from langchain.agents import get_pending_tool_calls
from langchain.agents.middleware import InterruptOnConfig, ToolCallRequest
from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from langchain_cove.agents.tool_checks import ToolCheck, build_block_message, build_unchecked, find_check, format_check
from langchain_cove.runtime.parsing import escape_line


def find_block_message(request: ToolCallRequest) -> ToolMessage | None:
    """Return the error message if the call is blocked or has no recorded check, or None if it may run."""
    call, message = request.tool_call, _get_last_reply(request.state)
    check = find_check(message, call) or build_unchecked(call, "its message has no verdict")
    # A pending call that differs from the original was edited by a human reviewer, and so is allowed.
    pending = get_pending_tool_calls(request.state)
    is_edited = any(item["id"] == call["id"] and item not in message.tool_calls for item in pending)
    return None if check["verdict"] == "allowed" or check["is_reviewed"] or is_edited else build_block_message(check)


def build_review_config(only_blocked: bool) -> InterruptOnConfig:
    config = InterruptOnConfig(allowed_decisions=["approve", "edit", "reject", "respond"], description=_begin_review)
    return config | {"when": _is_blocked} if only_blocked else config


def _is_blocked(request: ToolCallRequest) -> bool:
    check = _find_state_check(request.state, request.tool_call)
    return check is not None and check["verdict"] != "allowed"


def _begin_review(tool_call: ToolCall, state: Any, runtime: Any) -> str:
    """Return the description of `tool_call` for the human reviewer, and set `is_reviewed` on its check.

    An approval is not otherwise recorded in `state`. The call then runs only if the reviewer approves or edits it.
    """
    arguments = json.dumps(tool_call["args"], ensure_ascii=False, default=str)
    lines = [f"Tool: {escape_line(tool_call['name'])}", f"Args: {arguments}"]
    if check := _find_state_check(state, tool_call):
        check["is_reviewed"] = True
        lines.append(f"{'Allowed' if check['verdict'] == 'allowed' else 'Blocked'}: {format_check(check)}")
    return "\n".join(lines)


def _find_state_check(state: Mapping[str, Any], call: ToolCall) -> ToolCheck | None:
    return find_check(_get_last_reply(state), call)


def _get_last_reply(state: Mapping[str, Any]) -> AIMessage:
    return next((item for item in reversed(state["messages"]) if isinstance(item, AIMessage)), AIMessage(""))
