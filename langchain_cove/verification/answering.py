"""Answering the planned questions. No prompt here contains any of the draft."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import RootModel

from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.parsing import Reply, StrictJsonParser, get_complete_text
from langchain_cove.verification.context import VerificationContext, build_failure
from langchain_cove.verification.events import Failure, Question
from langchain_cove.verification.formatting import format_line

_ANSWERS_PARSER = StrictJsonParser(pydantic_object=RootModel[dict[int, str]])
_QUOTE_LINE = re.compile(r"(?im)^[-*\s]*quotes?\s*\d*\**\s*:\**[ \t]*(.*)$")


async def answer_question(context: VerificationContext, question: Question) -> Question:
    """Return `question` with its search results and finding. Each question is answered in a separate model call."""
    question, sources = await _retrieve_sources(context, question)
    allows_memory = context.sources.allows_memory
    if not (allows_memory or (sources and context.profile.answers_from_sources)):
        return question

    def parse_answer(reply: Reply) -> tuple[str, tuple[Source, ...]]:
        # Without `allows_memory` the judge can use the sources directly, so a truncated answer is usable.
        is_usable = reply.is_truncated and reply.text and not allows_memory
        text = f"{reply.text[:200]}…" if is_usable else get_complete_text(reply)
        quoted, missing = find_quotes(filter(None, map(str.strip, _QUOTE_LINE.findall(text))), sources)
        return " ".join(_QUOTE_LINE.sub("", text).split()), () if missing else tuple(quoted)

    def get_values() -> dict[str, str]:
        return {"sources": context.format_sources(sources), "question": format_line(question.text)}

    name, key = "verify" if allows_memory else "verify_from_evidence", (question.text.casefold(), *sources)
    try:
        finding, quoted = await context.single_flight.run_deduplicated_call(
            key, lambda: context.ask(name, parse_answer, get_values)
        )
    except Exception as error:
        return replace(question, failure=build_failure(error))
    return replace(question, finding=finding, quoted=quoted)


async def answer_batch(context: VerificationContext, questions: Sequence[Question]) -> list[Question]:
    """Return `questions` with their search results and findings, from one call."""
    searched = await gather(_retrieve_sources(context, question) for question in questions)
    sources = list(dict.fromkeys(source for _, excerpts in searched for source in excerpts))
    texts = list(dict.fromkeys(question.text for question, _ in searched if not question.failure))

    def get_values(batch: Sequence[str]) -> dict[str, str]:
        lines = (f"{number}. {format_line(text)}\n" for number, text in enumerate(batch, 1))
        return {"sources": context.format_sources(sources), "questions": "".join(lines)}

    answers: list[str | Failure] = await context.ask_batch("verify_together", texts, _ANSWERS_PARSER, get_values)
    outcomes = ((question, question.failure or answers[texts.index(question.text)]) for question, _ in searched)
    return [
        replace(question, failure=outcome) if isinstance(outcome, Failure) else replace(question, finding=outcome)
        for question, outcome in outcomes
    ]


async def _retrieve_sources(context: VerificationContext, question: Question) -> tuple[Question, list[Source]]:
    try:
        retrieved = await context.sources.search(question.text, question.claim)
    except Exception as error:
        return replace(question, failure=build_failure(error)), []
    excerpts = await context.select_excerpts(f"{question.text} {question.claim}", retrieved)
    return replace(question, retrieved=tuple(retrieved)), excerpts
