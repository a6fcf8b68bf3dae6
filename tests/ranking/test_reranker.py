import copy
import pickle
import random

import pytest
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

from langchain_cove import CoveError, EmbeddedChatModel, InputError, PermutationReranker, SetupError
from langchain_cove.local.cross_encoder import CrossEncoder
from langchain_cove.testing import FunctionChatModel
from tests.ranking.voters import get_item_value, make_model, make_numbers, rank_perfectly, reply_to_messages

DOCUMENTS = [Document(f"{item} {'text ' * 20}", id=item, metadata={"source": item}) for item in make_numbers(30)]


async def test_reranks_inside_a_compression_retriever():
    llm = make_model()
    retriever = ContextualCompressionRetriever(
        base_retriever=RunnableLambda(lambda query: DOCUMENTS), base_compressor=PermutationReranker(llm=llm, top_n=3)
    )
    results = retriever.invoke("small {numbers}")
    assert [document.id for document in results] == ["0", "1", "2"]
    assert await retriever.ainvoke("small {numbers}") == results
    assert "small {numbers}" in llm.calls[0][-1].text


async def test_reranker_composes_with_a_retriever_in_every_interface():
    llm, retriever = make_model(), RunnableLambda(lambda query: DOCUMENTS)
    reranker = PermutationReranker(llm, top_n=3)
    chain = {"query": RunnablePassthrough(), "documents": retriever} | reranker
    expected = reranker.compress_documents(DOCUMENTS, "small")
    assert chain.invoke("small") == await chain.ainvoke("small") == expected
    assert list(chain.stream("small")) == [chunk async for chunk in chain.astream("small")] == [expected]
    assert chain.batch(["small"] * 2) == [expected] * 2
    assert set(reranker.get_input_jsonschema()["required"]) == {"query", "documents"}
    assert "PermutationReranker" in chain.get_graph().draw_mermaid()


async def test_config_reaches_the_model_calls():
    reranker, input = PermutationReranker(make_model()), {"query": "q", "documents": DOCUMENTS[:3]}
    events = [event async for event in reranker.astream_events(input, {"tags": ["mine"]})]
    starts = [event for event in events if event["event"] == "on_chat_model_start"]
    assert starts and all("mine" in event["tags"] and events[0]["run_id"] in event["parent_ids"] for event in starts)


@pytest.mark.parametrize(
    "input", [DOCUMENTS, {"query": "q"}, {"query": "q", "documents": ["a"]}, {"query": "q", "documents": [], "k": 1}]
)
def test_invalid_input_raises_input_error_that_shows_the_composition(input):
    with pytest.raises(InputError, match=r'"documents": retriever} \| reranker'):
        PermutationReranker(make_model()).invoke(input)


def test_returns_copies_with_rank_and_score():
    before = copy.deepcopy(DOCUMENTS)
    results = PermutationReranker(ranker=rank_perfectly, top_n=None).compress_documents(DOCUMENTS, "q")
    assert before == DOCUMENTS
    assert [document.metadata["rank"] for document in results] == list(range(1, 31))
    scores = [document.metadata["relevance_score"] for document in results]
    assert scores == sorted(set(scores), reverse=True)
    assert results[0].metadata == {
        "source": "0",
        "rank": 1,
        "relevance_score": 1,
        "ranking_agreement": 1,
        "ranking_complete": True,
    }


def test_incomplete_ranking_is_marked_on_the_documents():
    results = PermutationReranker(ranker=rank_perfectly, max_calls=2).compress_documents(DOCUMENTS, "q")
    assert {document.metadata["ranking_complete"] for document in results} == {False}


@pytest.mark.parametrize(
    "wrap_model",
    [lambda llm: llm, lambda llm: llm.with_retry(), lambda llm: llm.bind(max_tokens=64).with_retry()],
    ids=["unwrapped", "with_retry", "nested"],
)
def test_cross_encoder_replaces_the_embedded_model_behind_wrappers(wrap_model, monkeypatch):
    monkeypatch.setattr(CrossEncoder, "score_relevance", lambda self, query, texts: [0.0005, 0.25, 0.75])
    llm, documents = wrap_model(EmbeddedChatModel()), [Document(text, id=text) for text in "abc"]
    reranker = PermutationReranker(llm)
    assert reranker.cross_encoder is not None
    assert list(get_scores(reranker, documents).items()) == [("c", 0.75), ("b", 0.25), ("a", 0)]
    assert PermutationReranker(llm, instruction="Newest first: {query}").cross_encoder is None
    assert PermutationReranker(wrap_model(make_model())).cross_encoder is None


def test_empty_input_returns_an_empty_list():
    assert PermutationReranker(make_model()).compress_documents([], "q") == []


def test_callbacks_receive_the_model_calls():
    class CallCounter(BaseCallbackHandler):
        calls = 0

        def on_chat_model_start(self, *args, **kwargs):
            self.calls += 1

    counter = CallCounter()
    PermutationReranker(llm := make_model(), max_concurrency=1).compress_documents(DOCUMENTS[:5], "q", [counter])
    assert counter.calls == len(llm.calls) > 0


def test_reranker_round_trips_through_pickle():
    reranker = pickle.loads(pickle.dumps(PermutationReranker(ranker=rank_perfectly, top_n=1)))
    assert reranker.compress_documents(DOCUMENTS, "q")[0].id == "0"


@pytest.mark.parametrize(
    "option",
    [{"top_n": 0}, {"instruction": "Best first"}, {"min_relevance": 0.5}]
    + [{"min_relevance": value, "ranker": None, "llm": make_model()} for value in (2, True, "high")],
)
def test_invalid_option_raises_input_error_with_its_name(option):
    with pytest.raises(InputError, match=next(iter(option))):
        PermutationReranker(**{"ranker": rank_perfectly, **option})


def get_scores(reranker, documents=DOCUMENTS):
    return {
        document.id: document.metadata["relevance_score"] for document in reranker.compress_documents(documents, "q")
    }


def make_threshold_model(limit):
    return make_model(rank_perfectly, lambda text: get_item_value(text) < limit)


def test_irrelevant_documents_score_zero_and_min_relevance_drops_them():
    assert list(get_scores(PermutationReranker(make_threshold_model(2), top_n=4)).items())[:2] == [("0", 1), ("1", 1)]
    assert list(get_scores(PermutationReranker(make_threshold_model(2), top_n=4)).values()) == [1, 1, 0, 0]
    assert get_scores(PermutationReranker(make_threshold_model(2), min_relevance=0.1)) == {"0": 1, "1": 1}


def test_score_is_the_fraction_of_positive_relevance_judgements():
    judgements = iter([False])
    llm = make_model(
        rank_perfectly, lambda text: get_item_value(text) == 0 or (get_item_value(text) == 1 and next(judgements, True))
    )
    documents = [document for document in DOCUMENTS if int(document.id) < 3]
    reranker = PermutationReranker(llm, orderings="random", max_samples=4, max_concurrency=1)
    assert get_scores(reranker, documents) == {"0": 1, "1": 0.75, "2": 0}


@pytest.mark.parametrize("reply", ["Relevant: none", "None of these is relevant."])
@pytest.mark.parametrize(("size", "calls"), [(1, 1), (10, 2), (30, 2)])
def test_reply_with_no_relevant_document_is_complete(reply, size, calls):
    llm = FunctionChatModel(lambda messages: reply)
    results = PermutationReranker(llm).compress_documents(DOCUMENTS[:size], "q")
    assert [document.id for document in results] == [document.id for document in DOCUMENTS[: min(size, 10)]]
    assert {(document.metadata["relevance_score"], document.metadata["ranking_complete"]) for document in results} == {
        (0, True)
    }
    assert len(llm.calls) == calls
    assert get_scores(PermutationReranker(llm, min_relevance=0.1), DOCUMENTS[:size]) == {}


@pytest.mark.parametrize(("size", "max_calls"), [(20, 4), (100, 12)])
def test_no_call_is_spent_on_the_order_of_irrelevant_documents(size, max_calls):
    def rank_only_relevant_items(input):
        order = random.Random(repr(input)).sample(rank_perfectly(input), len(input["items"]))
        return sorted(order, key=lambda position: min(3, get_item_value(input["items"][position])))

    llm = make_model(rank_only_relevant_items, lambda text: get_item_value(text) < 3)
    documents = [Document(number, id=number) for number in make_numbers(size)]
    assert list(get_scores(PermutationReranker(llm, min_relevance=0.5), documents)) == ["0", "1", "2"]
    assert len(llm.calls) <= max_calls


def test_irrelevant_documents_are_excluded_from_proof_blocks():
    llm = make_threshold_model(3)
    PermutationReranker(llm).compress_documents([Document(number) for number in make_numbers(50)], "q")
    assert len(llm.calls) == 3 + 3  # the first round and the finals


def test_nothing_is_dropped_where_the_model_did_not_judge_relevance():
    llm = FunctionChatModel(lambda messages: reply_to_messages(messages).partition("\n")[0])
    results = PermutationReranker(llm, min_relevance=0.9).compress_documents(DOCUMENTS, "q")
    assert [document.metadata["ranking_complete"] for document in results] == [False] * 10


def test_result_is_incomplete_if_the_relevance_of_only_some_documents_was_judged():
    def judge_relevance_once(messages):
        return reply_to_messages(messages) if len(llm.calls) == 1 else reply_to_messages(messages).partition("\n")[0]

    llm = FunctionChatModel(judge_relevance_once)
    results = PermutationReranker(llm, min_relevance=0.5, max_concurrency=1).compress_documents(DOCUMENTS, "q")
    assert 0 < len(results) < 10 and not any(document.metadata["ranking_complete"] for document in results)


def test_truncated_document_is_marked():
    results = PermutationReranker(make_model(), max_item_chars=9).compress_documents(
        [Document("1" * 10), Document("0")], "q"
    )
    assert [document.metadata.get("ranking_shortened") for document in results] == [None, True]


@pytest.mark.parametrize("failure", [ValueError("down"), SetupError("no key")])
async def test_error_holds_the_documents_in_input_order(failure):
    def raise_failure(messages):
        raise failure

    reranker = PermutationReranker(FunctionChatModel(raise_failure))
    with pytest.raises(CoveError) as raised:
        reranker.compress_documents(DOCUMENTS, "q")
    assert pickle.loads(pickle.dumps(raised.value)).documents == DOCUMENTS
    with pytest.raises(CoveError) as raised:
        await reranker.acompress_documents(DOCUMENTS[:3], "q")
    assert raised.value.documents == DOCUMENTS[:3]
