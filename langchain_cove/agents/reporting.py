"""Reports verification results: as feedback to the agent, and as a summary on the verified message."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata, add_usage

from langchain_cove.agents import prompts
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.parsing import escape_line
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.runtime.usage import StageUsage, Usage
from langchain_cove.verification.result import VerificationResult


def build_feedback(
    reply: AIMessage, results: Sequence[VerificationResult], kept_verdicts: Collection[str]
) -> list[BaseMessage]:
    """Return `reply` and the findings against it, or [] if there are none.

    An `unchecked` claim is not the model's fault, and an unconfirmed caution must stay, so neither is a finding.
    """
    total, accepted = concat_chunks(results), {"unchecked", *kept_verdicts}
    failed = (claim for claim in total.claims if claim.span and claim.verdict not in accepted and not claim.is_caution)
    findings = [
        *(_format_finding(f"{claim.verdict}: {_quote(claim.text)}", claim.reason, claim.sources) for claim in failed),
        *(_format_finding(f"{issue.kind}:", issue.description, issue.sources) for issue in total.issues or []),
    ]
    if not findings:
        return []
    text, kwargs = prompts.REPLY_FEEDBACK.format(findings="\n".join(findings)), {"lc_source": "cove_feedback"}
    # Providers require a result for each call, and a structured answer may be a call.
    errors: list[BaseMessage] = [
        ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error") for call in reply.tool_calls
    ]
    return [reply, *(errors or [HumanMessage(text, additional_kwargs=kwargs)])]


def _format_finding(heading: str, reason: str | None, sources: Sequence[Source]) -> str:
    quotes = (f"Quote from {source.source}: {_quote(quote)}" for source in sources for quote in source.quotes)
    return escape_line(" ".join(["-", heading, reason or "", *quotes]))


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def add_check_usage(reply_usage: UsageMetadata | None, usage: Usage) -> UsageMetadata:
    """Add the tokens of `usage` to `reply_usage`, except for the stage "baseline", which `reply_usage` counts."""
    checks = sum((stage for name, stage in usage.stages.items() if name != "baseline"), StageUsage())
    tokens = UsageMetadata(
        input_tokens=checks.input_tokens,
        output_tokens=checks.output_tokens,
        total_tokens=checks.input_tokens + checks.output_tokens,
    )
    if checks.cached_input_tokens:
        tokens["input_token_details"] = {"cache_read": checks.cached_input_tokens}
    return add_usage(reply_usage, tokens)


def summarize_results(results: Sequence[VerificationResult]) -> dict[str, Any]:
    """Summarize the results for one message without any text of its draft."""
    total = concat_chunks(results).model_copy(update={"complete": all(result.complete for result in results)})
    supported = (claim for claim in total.claims if claim.verdict == "supported")
    return total.model_dump(include={"passed", "score", "complete", "answer_status", "references"}) | {
        "issues": None if total.issues is None else [issue.kind for issue in total.issues],
        "verdicts": dict(Counter(claim.verdict for claim in total.claims)),
        "sources": list(dict.fromkeys(source.source for claim in supported for source in claim.sources)),
    }
