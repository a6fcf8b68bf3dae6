import asyncio
import functools
import itertools
import json
import operator
import pickle
import random
import threading
from pathlib import Path

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

from langchain_cove import InputError, PermutationSelfConsistency, Ranking, RankingError
from langchain_cove.aggregation import BordaRankAggregator, RankAggregator
from langchain_cove.ranking.result import MAX_ITEMS
from langchain_cove.ranking.sampling import RankingSampler
from langchain_cove.testing import FunctionChatModel
from tests.fakes.loopback import Fault, LoopbackModel
from tests.ranking.voters import (
    build_reply,
    make_model,
    make_noisy_ranker,
    make_numbers,
    make_request,
    rank_items,
    rank_perfectly,
    reply_to_messages,
)

ITEMS = make_numbers(12)
SORTED = sorted(ITEMS, key=int)


def make_flaky(failing_calls, fail, function):
    count = itertools.count()
    return lambda input: fail() if next(count) in failing_calls else function(input)


def raise_connection_error():
    raise ConnectionError("connection refused")


def test_consistent_model_converges_in_two_calls():
    ranking = rank_items(llm=make_model())
    assert ranking.items == SORTED == [ITEMS[position] for position in ranking.order]
    assert ranking.samples == [ranking.order] * 2
    assert (ranking.agreement, ranking.optimal, ranking.complete, ranking.errors) == (1, True, True, [])
    assert ranking.usage.calls == ranking.usage.stages["rank"].calls == 2
    assert ranking.usage.input_tokens > 0


def test_position_bias_cancels():
    def sum_rank_errors(**options):
        rankings = (rank_items(ranker=make_noisy_ranker(bias=4, noise=0), seed=seed, **options) for seed in range(20))
        return sum(abs(int(item) - rank) for ranking in rankings for rank, item in enumerate(ranking.items))

    assert 5 * sum_rank_errors() < sum_rank_errors(max_samples=1)


def test_noise_draws_more_samples_up_to_the_limit():
    calls = [rank_items(make_numbers(20), ranker=make_noisy_ranker(0, noise)).usage.calls for noise in (0.1, 1, 10)]
    assert 2 == calls[0] < calls[1] < calls[2] == 16


def test_top_k_stops_sampling_while_later_ranks_are_noisy():
    def rank_only_first_three(input):
        order = rank_perfectly(input)
        return order[:3] + random.Random(repr(input)).sample(order[3:], len(order) - 3)

    assert rank_items(ranker=rank_only_first_three, top_k=3).usage.calls == 2
    assert rank_items(ranker=rank_only_first_three).usage.calls == 16


def test_random_orderings_use_fixed_sample_count():
    assert rank_items(ranker=rank_perfectly, orderings="random", max_samples=20).usage.calls == 20


def test_same_seed_gives_the_same_ranking():
    first, repeated, other = (rank_items(ranker=make_noisy_ranker(3, 3), seed=seed) for seed in (1, 1, 2))
    assert first == repeated
    assert first.samples != other.samples


def test_custom_aggregator_sets_the_order_and_is_not_marked_optimal():
    class ReversingAggregator(RankAggregator):
        def aggregate(self, preferences, **options):
            return BordaRankAggregator().aggregate(preferences)[::-1]

    ranking = rank_items(ranker=rank_perfectly, aggregator=ReversingAggregator())
    assert (ranking.items, ranking.optimal) == (SORTED[::-1], False)


def test_aggregator_that_drops_an_item_raises_value_error():
    class LossyAggregator(RankAggregator):
        def aggregate(self, preferences, **options):
            return preferences[0][1:]

    with pytest.raises(ValueError, match="LossyAggregator must return every item once"):
        rank_items(ranker=rank_perfectly, aggregator=LossyAggregator())


@pytest.mark.parametrize("items", [[], ["7"]])
def test_zero_or_one_item_needs_no_call(items):
    llm = make_model()
    ranking = rank_items(items, llm=llm)
    assert (ranking.items, ranking.complete, ranking.usage.calls, llm.calls) == (items, True, 0, [])


def test_max_item_chars_truncates_the_prompt_but_returns_the_original_documents():
    documents = [Document(f"{item} {'word ' * 500}", metadata={"n": item}) for item in ITEMS]
    llm = make_model()
    ranking = rank_items(documents, llm=llm, max_item_chars=100)
    assert all(item is documents[position] for item, position in zip(ranking.items, ranking.order, strict=True))
    assert [document.metadata["n"] for document in ranking.items] == SORTED
    assert all(len(call[-1].text) < 12 * 150 for call in llm.calls)


@pytest.mark.parametrize(
    "fail",
    [
        raise_connection_error,
        lambda: "I would rather not.",
        lambda: "",
        lambda: AIMessage("", additional_kwargs={"refusal": "no"}),
    ],
)
@pytest.mark.parametrize("size", [12, 50])
def test_replaced_failure_is_reported_and_leaves_the_ranking_complete(fail, size):
    ranking = rank_items(make_numbers(size), llm=FunctionChatModel(make_flaky({0}, fail, reply_to_messages)))
    assert (ranking.items, ranking.complete, len(ranking.errors)) == ([*map(str, range(size))], True, 1)
    assert len(ranking.samples) < ranking.usage.calls and "Do not rely" not in ranking._repr_html_()


def test_failure_that_no_call_replaces_marks_the_ranking_incomplete():
    ranking = rank_items(ranker=make_flaky({0}, raise_connection_error, rank_perfectly), max_samples=2)
    assert (ranking.items, ranking.complete, len(ranking.errors)) == (SORTED, False, 1)


@pytest.mark.parametrize(("failure_count", "is_complete"), [(1, True), (5, False)])
def test_ranking_at_max_samples_is_complete_with_three_quarters_of_its_votes(failure_count, is_complete):
    ranker = make_flaky(range(3, 3 + failure_count), raise_connection_error, make_noisy_ranker(0, 10))
    ranking = rank_items(make_numbers(20), ranker=ranker)
    assert (ranking.usage.calls, ranking.complete) == (16, is_complete)


@pytest.mark.parametrize(("failing_calls", "is_complete"), [({0}, True), (range(1, 99), False)])
def test_truncated_reply_is_a_partial_vote_that_needs_a_replacement(failing_calls, is_complete):
    truncated = AIMessage('["0","1","2","', response_metadata={"finish_reason": "length"})
    ranking = rank_items(llm=FunctionChatModel(make_flaky(failing_calls, lambda: truncated, reply_to_messages)))
    assert (ranking.items, ranking.complete) == (SORTED, is_complete)
    assert ranking.order[:3] in ranking.samples


def test_items_that_no_reply_ranked_make_it_incomplete_unless_below_top_k():
    def rank_first_five(input):
        return rank_perfectly(input)[:5]

    ranking = rank_items(ranker=rank_first_five)
    assert ranking.errors[0].startswith("no reply ranked 7 items")
    assert ranking.ties == [ranking.order[5:]]
    assert rank_items(ranker=rank_first_five, top_k=5).complete


@pytest.mark.parametrize("size", [12, 50])
def test_unreachable_model_raises_after_one_round_with_the_cause(size):
    llm = FunctionChatModel(lambda messages: raise_connection_error())
    with pytest.raises(RankingError, match="connection refused") as raised:
        rank_items(make_numbers(size), llm=llm)
    assert isinstance(raised.value.__cause__, ConnectionError)
    assert len(llm.calls) <= size // 3


def test_unparsable_replies_raise_ranking_error():
    with pytest.raises(RankingError, match="ranks none"):
        rank_items(llm=FunctionChatModel(lambda messages: "What a nice list."))


@pytest.mark.parametrize("output", [[1, 2, 3], [0, 0, 1], [], "012", None, [0.5], [-1], [[0, 1, 2]]])
def test_malformed_ranker_output_raises_ranking_error(output):
    with pytest.raises(RankingError, match="distinct positions from 0 to 2"):
        rank_items(make_numbers(3), ranker=lambda input: output)


@pytest.mark.parametrize("size", [12, 50])
def test_max_calls_is_enforced_and_marks_the_ranking_incomplete(size):
    ranking = rank_items(make_numbers(size), ranker=make_noisy_ranker(0, 10), max_calls=6)
    assert (ranking.usage.calls, ranking.complete) == (6, False)
    assert "max_calls" in ranking.errors[0]
    assert sorted(ranking.order) == list(range(size))


def test_blocked_call_times_out():
    release = threading.Event()
    ranking = rank_items(ranker=make_flaky({0}, release.wait, rank_perfectly), timeout=0.5)
    release.set()
    assert (ranking.items, ranking.complete) == (SORTED, True)
    assert "time-out" in ranking.errors[0]


def test_a_round_runs_in_parallel():
    barrier = threading.Barrier(2, timeout=20)
    assert rank_items(ranker=lambda input: (barrier.wait(), rank_perfectly(input))[1]).complete


async def test_max_concurrency_holds_across_a_batch():
    in_flight = max_in_flight = 0

    async def rank_and_count_concurrency(input):
        nonlocal in_flight, max_in_flight
        in_flight += 1
        max_in_flight = max(max_in_flight, in_flight)
        await asyncio.sleep(0.002)
        in_flight -= 1
        return rank_perfectly(input)

    await PermutationSelfConsistency(ranker=rank_and_count_concurrency).abatch(
        [make_request(ITEMS)] * 5, {"max_concurrency": 3}
    )
    assert max_in_flight == 3


@pytest.mark.parametrize("size", [12, 50])
async def test_every_interface_gives_the_same_ranking(size):
    chain, input = PermutationSelfConsistency(ranker=make_noisy_ranker(3, 2)), make_request(make_numbers(size))
    expected = chain.invoke(input)
    streamed = list(chain.stream(input))
    assert functools.reduce(operator.add, streamed) == expected
    assert [chunk async for chunk in chain.astream(input)][-1] == expected
    assert await chain.ainvoke(input) == expected
    assert chain.batch([input] * 2) == await chain.abatch([input] * 2) == [expected] * 2
    assert [event async for event in chain.astream_events(input)][-1]["data"]["output"] == expected
    assert len(streamed) > 4
    assert all(sorted(chunk.order) == list(range(size)) for chunk in streamed)
    assert [chunk.complete for chunk in streamed] == [False] * (len(streamed) - 1) + [True]


def test_chain_streams_inside_a_pipeline():
    parallel_input = {"instruction": RunnablePassthrough(), "items": RunnableLambda(lambda _: ITEMS)}
    pipeline = parallel_input | PermutationSelfConsistency(make_model()) | RunnableLambda(lambda ranking: ranking.items)
    assert list(pipeline.stream("Smallest first")) == [SORTED]


def test_only_a_streamed_run_builds_provisional_rankings(monkeypatch):
    chain = PermutationSelfConsistency(make_model())
    request = {"instruction": "Smallest first", "items": ITEMS}
    *provisional, final = chain.stream(request)
    monkeypatch.delattr(RankingSampler, "_build_provisional_ranking")
    assert provisional and chain.invoke(request).order == final.order


def test_schemas_and_graph_describe_the_chain():
    chain = PermutationSelfConsistency(make_model())
    assert set(chain.get_input_jsonschema()["required"]) == {"instruction", "items"}
    assert len(chain.get_input_jsonschema()["properties"]["items"]["items"]["anyOf"]) == 4
    assert "order" in chain.get_output_jsonschema()["properties"]
    assert "FunctionChatModel" in chain.get_graph().draw_mermaid()
    assert "aggregate" in (RunnablePassthrough() | chain).get_graph().draw_mermaid()


def test_chain_and_ranking_round_trip_through_pickle_and_json():
    chain = pickle.loads(pickle.dumps(PermutationSelfConsistency(ranker=rank_perfectly)))
    assert chain.invoke(make_request(ITEMS)).items == SORTED
    ranking = rank_items(
        ["2", Document("1", metadata={"a": 1}), "0"], ranker=lambda input: np.array(rank_perfectly(input))
    )
    assert pickle.loads(pickle.dumps(ranking)) == ranking
    assert Ranking.model_validate_json(json.dumps(ranking.model_dump())) == ranking


@pytest.mark.parametrize(("file_format", "load"), [("pickle", pickle.loads), ("json", Ranking.model_validate_json)])
def test_ranking_serialized_by_the_first_release_loads_without_loss(file_format, load):
    ranking = load((Path(__file__).parent / f"samples/ranking-0.1.0.{file_format}").read_bytes())
    assert (ranking.items, ranking.usage.calls) == (["0", Document("1", metadata={"a": 1}), "2"], 4)
    assert (ranking.ties, ranking.shortened, ranking.shown, ranking.relevance) == ([], [], [], [])
    assert Ranking.model_validate_json(ranking.model_dump_json()) == ranking
    assert "4 votes for rank 1" in ranking._repr_html_()


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ("Oldest first", "expected a dict"),
        ({"items": ["a"]}, "instruction"),
        ({"instruction": " ", "items": ["a"]}, "must describe the sort order"),
        ({"instruction": "x", "items": "abc"}, "items"),
        ({"instruction": "x", "items": {"a", "b"}}, "no order"),
        ({"instruction": "x", "items": ["a", 2]}, "item 1 must be a string, a Document, a message or a dict, not int"),
        ({"instruction": "x", "items": ["a"], "contxt": "b"}, "unknown field 'contxt'"),
        ({"query": "x", "items": ["a"]}, "unknown field 'query'"),
        ({"instruction": "x", "items": ["a"], "context": 2}, "context entry 0 must be a string"),
        ({"instruction": "x", "items": [{"page_content": 2}]}, "item 0: page_content"),
        ({"instruction": "x", "items": ["a"] * (MAX_ITEMS + 1)}, "at most 10000"),
    ],
)
def test_invalid_input_raises_input_error_with_the_cause(input, cause):
    with pytest.raises(InputError, match=cause):
        PermutationSelfConsistency(ranker=rank_perfectly).invoke(input)


@pytest.mark.parametrize(
    "option",
    [
        {"window": 1},
        {"max_samples": 0},
        {"top_k": 2.5},
        {"orderings": "sorted"},
        {"aggregator": BordaRankAggregator},
        {"max_item_chars": 0},
        {"llm": make_model()},
        {"ranker": "best"},
    ],
)
def test_invalid_option_raises_input_error_with_its_name(option):
    with pytest.raises(InputError, match=next(iter(option))):
        PermutationSelfConsistency(**{"ranker": rank_perfectly, **option})


def test_client_errors_drop_no_item_and_are_reported():
    rng, injected = random.Random(0), []

    def handle_request(messages):
        text = build_reply(messages[-1]["content"])
        if rng.random() < 0.8:
            return text
        injected.append(rng.choice(["status", "drop", "cut", "length", "refusal"]))
        return Fault(injected[-1], text=text[: len(text) // 2])

    with LoopbackModel(handle_request) as server:
        chain = PermutationSelfConsistency(server.create_client(max_retries=0))
        for size in [12] * 10 + [45]:
            before = len(injected)
            ranking = chain.invoke(make_request(make_numbers(size)))
            assert sorted(ranking.order) == list(range(size))
            assert len(ranking.errors) >= sum(kind in ("length", "refusal") for kind in injected[before:])
            assert ranking.complete or ranking.errors
    assert len(set(injected)) == 5
