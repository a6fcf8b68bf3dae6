import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore

from langchain_cove import ChainOfVerification, InputError, Judgement, VerificationError
from langchain_cove.verification.inputs import MAX_DRAFT_CHARS
from tests.fakes.oracle import get_stage, get_texts

MOTTO = "The motto of Peru is Onward."
LIMA = "The capital of Peru is Lima."


def get_verdicts(result):
    return [claim.verdict for claim in result.claims]


@pytest.mark.parametrize(
    ("chain_input", "cause"),
    [
        ("  ", "the query is empty"),
        ({}, "the query is empty"),
        ([], "the query is empty"),
        ({"query": "?", "draft": ""}, "the draft is empty"),
        ({"querry": "?"}, "unknown input field 'querry'"),
        ({"query": 5}, "query must be text"),
        ({"draft": ["a"]}, "draft must be text"),
        ({"query": "?", "chat_history": "Hi"}, "chat_history must be a list"),
        ({"query": "?", "context": InMemoryVectorStore(None)}, "pass a retriever as evidence"),
        ([5], "not a list of messages"),
        (None, "not NoneType"),
        ({"draft": "- a\n" * 10_002}, "limit of 10,000 sentences"),
        ({"draft": "a \ud800"}, "not valid Unicode"),
        ({"draft": "a" * (MAX_DRAFT_CHARS + 1)}, "past the limit"),
    ],
)
def test_invalid_input_raises_descriptive_error_before_any_call(make_model, chain_input, cause):
    llm = make_model()
    with pytest.raises(InputError, match=cause):
        ChainOfVerification(llm).invoke(chain_input)
    assert not llm.calls


@pytest.mark.parametrize(
    "options",
    [
        {"method": "fast"},
        {"edit": "all"},
        {"cites": True},
        {"context": RunnableLambda(str)},
        {"keep": ["fine"]},
        {"timeout": 0},
        {"max_calls": -1},
        {"evidence": "docs/"},
    ],
)
def test_invalid_option_error_names_the_option(make_model, options):
    with pytest.raises(InputError, match=next(iter(options))):
        ChainOfVerification(make_model(), **options)


@pytest.mark.parametrize("method", ["auto", "quoted", "joint", "two_step", "factored", "factor_revise"])
def test_model_knowledge_is_ignored_when_context_is_provided(make_model, method):
    context = [Document(MOTTO, metadata={"source": "peru.md"})]
    result = ChainOfVerification(make_model(), method=method).invoke({"draft": f"{LIMA} {MOTTO}", "context": context})
    assert (get_verdicts(result), result.answer) == (["unsupported", "supported"], MOTTO)
    (source,) = result.claims[1].sources
    assert (source.text, source.source, source.number, len(source.quotes)) == (MOTTO, "peru.md", 1, 1)
    assert "Onward" in result.claims[1].sources[0].quotes[0] in MOTTO


def test_baseline_prompt_includes_context(make_model):
    llm = make_model(MOTTO)
    assert ChainOfVerification(llm, context=[MOTTO]).invoke("The motto of Peru?").answer == MOTTO
    assert MOTTO in get_texts(llm.calls[0])[-1]


def test_empty_search_result_makes_claim_unsupported(make_model):
    llm = make_model(LIMA)
    result = ChainOfVerification(llm, evidence=RunnableLambda(lambda _: [])).invoke("?")
    assert (get_verdicts(result), result.complete) == (["unsupported"], True)
    assert "verify_from_evidence" not in map(get_stage, llm.calls)


@pytest.mark.parametrize("method", ["auto", "quoted", "joint", "two_step", "factored", "factor_revise"])
def test_failed_search_leaves_claim_unchecked(make_model, method):
    def raise_connection_error(_):
        raise ConnectionError("no route")

    llm = make_model(LIMA)
    with pytest.raises(VerificationError, match="no route") as raised:
        ChainOfVerification(llm, evidence=RunnableLambda(raise_connection_error), method=method).invoke({"draft": LIMA})
    assert (get_verdicts(raised.value.result), raised.value.result.draft) == (["unchecked"], LIMA)
    assert set(map(get_stage, llm.calls)) <= {"search", "plan"}


def test_citation_marker_does_not_mask_failed_search(make_model):
    chain = ChainOfVerification(make_model(), evidence=RunnableLambda(lambda _: 1 / 0), method="factor_revise")
    with pytest.raises(VerificationError, match="division"):
        chain.invoke({"draft": f"{LIMA} [1]", "context": [LIMA]})


def test_retriever_receives_only_the_question(make_model):
    queries = []
    ChainOfVerification(make_model(LIMA), evidence=RunnableLambda(queries.append), method="factor_revise").invoke("?")
    assert set(queries) == {"What is the capital of Peru?", "?"}  # the second is for the review of the whole draft


@pytest.mark.parametrize("quotes", [["invented"], [MOTTO, "invented"], []])
def test_judge_cannot_support_claim_with_unknown_source(make_model, quotes):
    chain = ChainOfVerification(make_model(), judge=lambda _: Judgement(verdict="supported", sources=quotes))
    with pytest.raises(VerificationError, match="named none of the sources"):
        chain.invoke({"draft": LIMA, "context": [MOTTO]})


@pytest.mark.parametrize(
    ("messages", "source"),
    [
        ([SystemMessage(f"Use this: {MOTTO}"), HumanMessage("Motto?")], "system"),
        ([HumanMessage(f"{MOTTO}\n\nQuestion: what is the motto")], "user"),
        ([HumanMessage("Motto?"), AIMessage(""), ToolMessage(MOTTO, tool_call_id="1", name="atlas")], "tool:atlas"),
    ],
)
def test_chat_messages_are_used_as_sources_alongside_model_knowledge(make_model, messages, source):
    result = ChainOfVerification(make_model(f"{MOTTO} {LIMA}")).invoke(messages)
    assert get_verdicts(result) == ["supported", "supported"]
    assert [[claim_source.source for claim_source in claim.sources] for claim in result.claims] == [[source], []]


@pytest.mark.parametrize(
    "messages",
    [
        [HumanMessage("Hi"), AIMessage(MOTTO), HumanMessage("Again?")],
        [HumanMessage("Erkläre: The motto of Peru is Onward.")],
        [HumanMessage("Motto?"), AIMessage(""), ToolMessage(MOTTO, tool_call_id="1", status="error")],
    ],
)
def test_assistant_messages_query_premises_and_tool_errors_are_not_sources(make_model, messages):
    assert get_verdicts(ChainOfVerification(make_model(MOTTO)).invoke(messages)) == ["unsupported"]


def test_trailing_assistant_message_is_used_as_draft(make_model):
    result = ChainOfVerification(make_model()).invoke(
        [("user", "Capital?"), ("assistant", "The capital of Peru is Cusco.")]
    )
    assert (result.query, result.answer, "baseline" in result.usage.stages) == ("Capital?", LIMA, False)


def test_draft_is_extracted_from_content_blocks(make_model):
    message = AIMessage([{"type": "reasoning", "reasoning": MOTTO}, {"type": "text", "text": LIMA}])
    assert ChainOfVerification(make_model()).invoke(message).draft == LIMA


def test_long_source_is_trimmed_to_relevant_passage(make_model):
    document = "Nothing happens here. " * 3000 + MOTTO + " Nor here either." * 3000
    result = ChainOfVerification(make_model()).invoke({"draft": MOTTO, "context": document})
    assert get_verdicts(result) == ["supported"]
    assert len(result.claims[0].sources[0].text) < 800


def test_user_message_is_not_a_source_when_retriever_is_configured(make_model):
    chain = ChainOfVerification(make_model(MOTTO), evidence=RunnableLambda(lambda _: []))
    assert get_verdicts(chain.invoke([HumanMessage(f"{MOTTO}\n\nQuestion: what is the motto")])) == ["unsupported"]


def test_chat_sources_and_model_knowledge_can_jointly_support_a_sentence(make_model):
    draft = "The motto of Peru is Onward, and its capital is Lima."
    (claim,) = (
        ChainOfVerification(make_model(draft)).invoke([SystemMessage(f"Use this: {MOTTO}"), HumanMessage("?")]).claims
    )
    assert (claim.verdict, claim.question) == ("supported", "What is the motto of Peru? What is the capital of Peru?")


def test_long_chat_history_is_truncated_to_latest_messages(make_model):
    llm = make_model()
    messages = [(role, f"Turn {number}. " + "So on. " * 200) for number in range(100) for role in ("user", "ai")]
    ChainOfVerification(llm).invoke({"chat_history": messages, "draft": LIMA, "context": LIMA})
    assert "Turn 99." in get_texts(llm.calls[0])[-1] and get_texts(llm.calls[0])[-1].count("<turn") < 20
