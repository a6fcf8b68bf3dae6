"""The `verification` field of a choice. It omits the text of failed claims, and the arguments of tool calls."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from langchain_cove.agents.tool_checks import CHECKS_KEY, MODEL_WRITTEN_SOURCES
from langchain_cove.verification.result import Claim, VerificationResult

_NO_TEXT_SUMMARY = {"passed": None, "score": None, "answer_status": None}


def build_verification(reply: AIMessage, result: VerificationResult | None) -> dict[str, Any]:
    """Return the summary of `reply`, the claims of `result`, which is the turn's last, and a check for each tool call.

    A reply without text has `passed=None`. A tool call that `check_tools` does not name has the verdict "skipped".
    """
    summary, checks = reply.response_metadata.get("verification"), reply.response_metadata.get(CHECKS_KEY, [])
    checked_ids = {check["id"] for check in checks}
    skipped_calls = [{**call, "verdict": "skipped"} for call in reply.tool_calls if call["id"] not in checked_ids]
    claims = result.claims if result and summary and summary["verdicts"] else []
    skipped_segments = result.skipped if result and summary else []
    return (summary or _NO_TEXT_SUMMARY) | {
        "claims": list(map(_format_claim, claims)),
        "skipped": dict(Counter(segment.reason for segment in skipped_segments)),
        "tool_checks": list(map(_format_check, [*checks, *skipped_calls])),
    }


def _format_check(check: Mapping[str, Any]) -> dict[str, Any]:
    formatted = {name: check.get(name) for name in ("id", "name", "verdict", "quote", "source")}
    return formatted | {"quote": None} if formatted["source"] in MODEL_WRITTEN_SOURCES else formatted


def _format_claim(claim: Claim) -> dict[str, Any]:
    return {
        "text": claim.text if claim.verdict == "supported" else None,
        "verdict": claim.verdict,
        "sources": [{"source": source.source, "quotes": source.quotes} for source in claim.sources],
    }
