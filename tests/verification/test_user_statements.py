"""A reply may restate what the user said about their own case, even in a message of one sentence."""

import re

import pytest
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, Judgement
from tests.fakes.oracle import Oracle, get_stage

STATEMENT, ECHO = "The number of my order is 4417.", "The number of your order is 4417."


class LenientOracle(Oracle):
    """Under `quoted`, supports every segment with the words of the first user turn."""

    def reply_to_quoted(self, text):
        return {"1": {"supported": [re.search(r"<turn from=user>(.*?)\.?</turn>", text)[1]]}, "issues": []}


@pytest.mark.parametrize(
    ("history", "options"),
    [
        ([], {}),
        ([("user", STATEMENT), ("ai", "Thanks")], {}),
        ([("system", "Be brief.")], {}),
        ([], {"context": "Delivery is free."}),
        ([], {"evidence": RunnableLambda(lambda query: "Delivery is free.")}),
    ],
    ids=["no sources", "earlier turn", "system prompt", "context", "evidence"],
)
def test_restated_user_statement_is_supported(history, options):
    question = "Which order did I name?" if len(history) == 2 else STATEMENT
    result = ChainOfVerification(LenientOracle(ECHO).build_model(), **options).invoke([*history, ("user", question)])
    assert (result.answer, result.passed) == (ECHO, True)
    assert [source.source for source in result.claims[0].sources] == ["user"]


@pytest.mark.parametrize(
    ("message", "draft", "verdict"),
    [
        (STATEMENT, "The number of your order is 4471.", "unsupported"),
        ("The capital of Peru is Cusco.", "The capital of Peru is Cusco.", "refuted"),
        ("Name a capital", "The capital of Peru is Lima.", "supported"),
    ],
    ids=["other number", "refuted by memory", "supported by memory"],
)
def test_decided_claim_is_not_judged_by_user_messages(message, draft, verdict):
    llm = LenientOracle(draft).build_model()
    result = ChainOfVerification(llm, edit="none").invoke([("user", message)])
    assert result.claims[0].verdict == verdict and "quoted" not in map(get_stage, llm.calls)


def test_quote_of_an_assistant_turn_leaves_the_claim_unsupported():
    oracle = Oracle(ECHO)
    oracle.reply_to_quoted = lambda text: {"1": {"supported": [ECHO]}}
    chat = [("user", "Guess below 4417"), ("ai", ECHO), ("user", "Again?")]
    assert ChainOfVerification(oracle.build_model(), edit="none").invoke(chat).claims[0].verdict == "unsupported"


def test_model_does_not_overrule_a_custom_judge():
    llm = LenientOracle(ECHO).build_model()
    chain = ChainOfVerification(llm, judge=lambda case: Judgement(verdict="unsupported"), edit="none")
    assert chain.invoke([("user", STATEMENT)]).claims[0].verdict == "unsupported"
