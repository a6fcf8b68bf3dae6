"""The staged chain: the plain LCEL recipe, in which the steps run sequentially.

It uses this package's draft prompt, answering prompts, search and JSON parser, so that only the design differs.
"""

import json

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from pydantic import BaseModel

from langchain_cove import Baseline, FolderEvidence
from langchain_cove.evidence.sources import read_sources
from langchain_cove.runtime.context import RETRY_INSTRUCTION
from langchain_cove.runtime.parsing import EXPECTED_REPLY, StrictJsonParser
from langchain_cove.verification.formatting import format_prompt, format_sources

PLAN_PROMPT = (
    "List the facts that the draft states, as JSON, each with an open question that does not reveal the answer. "
    "Each item of a list is a fact."
)
REVISE_PROMPT = (
    "Rewrite the draft so that it agrees with the checks. Correct or remove what they contradict, and keep the rest "
    "word for word. Reply with the new answer alone."
)
# Each few-shot example is (draft, [(claim, question, finding), ...], revised draft).
LIST_EXAMPLE = (
    "Request: Name some operas by Verdi\nDraft: 1. Aida\n2. Tosca",
    [
        ("Aida is an opera by Verdi.", "Who composed Aida?", "Verdi composed Aida."),
        ("Tosca is an opera by Verdi.", "Who composed Tosca?", "Puccini composed Tosca."),
    ],
    "1. Aida",
)
PROSE_EXAMPLE = (
    "Request: Tell me about Emma\nDraft: Emma is by Jane Austen. It came out in 1851.",
    [
        ("Emma is by Jane Austen.", "Who wrote Emma?", "Jane Austen wrote Emma."),
        ("Emma came out in 1851.", "When did Emma come out?", "Emma came out in 1815."),
    ],
    "Emma is by Jane Austen. It came out in 1815.",
)


class Fact(BaseModel):
    claim: str
    question: str


class Facts(BaseModel):
    claims: list[Fact]


def _format_request(state):
    return f"Request: {state['query']}\nDraft: {state['draft']}"


def _select_example(state):
    is_list = any(line.lstrip()[:2] in ("1.", "- ", "* ") for line in state["draft"].splitlines())
    return LIST_EXAMPLE if is_list else PROSE_EXAMPLE


def _build_plan_prompt(state):
    draft, checks, _ = _select_example(state)
    plan = {"claims": [{"claim": claim, "question": question} for claim, question, _ in checks]}
    instruction = SystemMessage(PLAN_PROMPT, additional_kwargs={EXPECTED_REPLY: "json"})
    return [instruction, HumanMessage(draft), AIMessage(json.dumps(plan)), HumanMessage(_format_request(state))]


def _build_revise_prompt(state):
    draft, checks, revised = _select_example(state)
    example = "\n".join(f"{question} {finding}" for _, question, finding in checks)
    findings = "\n".join(f"{result['question']} {result['finding']}" for result in state["checks"])
    return [
        SystemMessage(REVISE_PROMPT),
        HumanMessage(f"{draft}\nChecks:\n{example}"),
        AIMessage(revised),
        HumanMessage(f"{_format_request(state)}\nChecks:\n{findings}"),
    ]


def build_staged_chain(llm, evidence=None, judge=None):
    """Build a chain that adds "answer" to {"query"} or {"query", "draft"}. Run it with a high `max_concurrency`.

    An unparsable plan is retried once, as in `ChainOfVerification`, and then raises. If `judge` is given, it receives
    the same case as in `ChainOfVerification`, and its verdict on each claim is added to the revise prompt.
    """
    baseline, text_model = Baseline(llm), llm | StrOutputParser()
    fact_extractor = text_model | StrictJsonParser(pydantic_object=Facts)
    retry = RunnableLambda(lambda prompt: [*prompt, AIMessage("..."), HumanMessage(RETRY_INSTRUCTION)]) | fact_extractor
    plan = fact_extractor.with_fallbacks([retry], exceptions_to_handle=(OutputParserException,))

    def search_evidence(fact):
        query = f"{fact['question']} {fact['claim']}" if isinstance(evidence, FolderEvidence) else fact["question"]
        return read_sources(evidence.invoke(query), "search") if evidence else []

    def format_top_sources(fact):
        return format_sources(search_evidence(fact)[: baseline.profile.max_passages])

    def append_verdict(fact):
        verdict = judge.invoke({**fact, "sources": [source.text for source in search_evidence(fact)]}).verdict
        return f'{fact["finding"]} So "{fact["claim"]}" is {verdict}.'

    def build_prompt_step(name):
        return RunnableLambda(lambda values: format_prompt(baseline.prompts, name, **values)) | text_model

    check = RunnablePassthrough.assign(sources=format_top_sources).assign(
        finding=build_prompt_step("verify_from_evidence" if evidence else "verify")
    )
    check = check.assign(finding=append_verdict) if judge else check
    return (
        RunnablePassthrough.assign(draft=lambda state: state.get("draft") or build_prompt_step("baseline"))
        .assign(
            checks=RunnableLambda(_build_plan_prompt)
            | plan
            | (lambda parsed: parsed.model_dump()["claims"])
            | check.map()
        )
        .assign(answer=RunnableLambda(_build_revise_prompt) | text_model)
    )
