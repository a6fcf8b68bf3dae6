"""Combining a judge's outcomes: across the windows of sources that exceed one prompt, and within one batch."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import chain, islice

from langchain_core.exceptions import OutputParserException

from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import JudgeResult, Statement
from langchain_cove.runtime.errors import PromptTooLong
from langchain_cove.verification.context import VerificationContext
from langchain_cove.verification.events import Failure

Outcome = JudgeResult | Failure
JudgeWindow = Callable[[Sequence[Statement], list[Source]], Awaitable[Sequence[Outcome]]]

MAX_WINDOWS = 20
MODEL_TOO_SMALL = (
    "the model could not give verdicts with quotes. If it is a small one, use a larger, or pass judge=EmbeddedJudge()"
)
# Verdicts that a later source window may change, weakest first. A verdict is never replaced by a weaker one.
_PROVISIONAL_VERDICTS = ("admits_gap", "unsupported", "partial", "unconfirmed")
_UNREAD_SOURCES = Failure(f"the sources are too long to confirm that they lack something: over {MAX_WINDOWS} prompts")


async def scan_sources(
    context: VerificationContext,
    statements: Sequence[Statement],
    topics: Sequence[str],
    retrieved: Sequence[Source],
    judge: JudgeWindow,
) -> list[Outcome]:
    """Run `judge` on all sources if they fit in the token budget, or else on the top passages for `topics`.

    In the second case, statements with a verdict in `_PROVISIONAL_VERDICTS` are judged again on each window of the
    sources, up to `MAX_WINDOWS`.
    """
    pool, budget, outcomes = context.sources, context.budget, list[Outcome]()

    async def scan_windows() -> None:
        tokens = budget.tokens
        outcomes[:] = await judge(statements, await pool.select_passages(topics, retrieved, tokens))
        windows = await pool.split_windows(retrieved, tokens)
        for window in islice(windows, MAX_WINDOWS):
            if not (pending := _filter_by_verdict(outcomes, _PROVISIONAL_VERDICTS)):
                break
            quoted = dict.fromkeys(chain(*(result.sources for result in pending.values())))
            updates = await judge([statements[index] for index in pending], [*quoted, *window])
            for (index, old), new in zip(pending.items(), updates, strict=True):
                weaker = ("no_claim", *_PROVISIONAL_VERDICTS[: _PROVISIONAL_VERDICTS.index(old.verdict)])
                outcomes[index] = new if isinstance(new, Failure) or new.verdict not in weaker else old
        for index in _filter_by_verdict(outcomes, ["admits_gap"]) if next(windows, None) else ():
            outcomes[index] = _UNREAD_SOURCES
        for outcome in outcomes:
            if isinstance(outcome, Failure) and isinstance(outcome.error, PromptTooLong):
                raise outcome.error

    with suppress(PromptTooLong):  # the error is already recorded in `outcomes` as a `Failure`
        await budget.call_with_shrinking(scan_windows)
    return outcomes


def discard_unreliable_verdicts(outcomes: list[Outcome]) -> list[Outcome]:
    """Add `MODEL_TOO_SMALL` to each parse failure in `outcomes`.

    If more than half failed to parse, every outcome except a `supported` verdict becomes such a failure.
    """
    unreadable = {
        index: Failure(f"{MODEL_TOO_SMALL} ({outcome.cause})")
        for index, outcome in enumerate(outcomes)
        if isinstance(outcome, Failure) and isinstance(outcome.error, OutputParserException)
    }
    if 2 * len(unreadable) <= len(outcomes):
        return [unreadable.get(index, outcome) for index, outcome in enumerate(outcomes)]
    passes = _filter_by_verdict(outcomes, ["supported"])
    return [passes.get(index, unreadable[min(unreadable)]) for index in range(len(outcomes))]


def _filter_by_verdict(outcomes: Sequence[Outcome], verdicts: Sequence[str]) -> dict[int, JudgeResult]:
    results = ((index, outcome) for index, outcome in enumerate(outcomes) if isinstance(outcome, JudgeResult))
    return {index: result for index, result in results if result.verdict in verdicts}
