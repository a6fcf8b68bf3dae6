"""Ties, echoes and refusals: ranks that the replies do not determine are reported as such."""

import random

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import AIMessage

from langchain_cove import PermutationReranker, PermutationSelfConsistency, RankingError
from langchain_cove.ranking.scheduler import find_refused_items
from langchain_cove.ranking.ties import split_into_tiers
from langchain_cove.ranking.votes import Sample, compute_agreement
from langchain_cove.testing import FunctionChatModel
from tests.fakes.loopback import Fault, LoopbackModel
from tests.ranking.voters import (
    build_reply,
    echo_prompt_order,
    get_item_value,
    make_model,
    make_noisy_ranker,
    make_numbers,
    make_request,
    parse_prompt_items,
    rank_items,
    rank_perfectly,
    reply_to_messages,
)


def make_relevance_chain(llm, top_k=None, **options):
    return PermutationReranker(llm, top_n=top_k, **options).chain


def rank_first_two_by_position(input):
    """Sort correctly, except that items 0 and 1 keep their prompt order."""
    return sorted(range(len(input["items"])), key=lambda position: max(1, get_item_value(input["items"][position])))


@pytest.mark.parametrize("size", [4, 20])
@pytest.mark.parametrize("top_k", [None, 1])
def test_tied_first_rank_gets_more_calls_and_is_reported_as_a_tie(size, top_k):
    items = make_numbers(size)
    ranking = rank_items(items, ranker=rank_first_two_by_position, top_k=top_k)
    assert ranking.usage.calls > 4
    assert [{items[position] for position in tie} for tie in ranking.ties] == [{"0", "1"}]
    assert ranking.ties == [ranking.order[:2]]


def test_tie_resolved_by_more_calls_is_not_reported():
    replies = iter([rank_first_two_by_position] * 4)
    ranking = rank_items(make_numbers(4), ranker=lambda input: next(replies, rank_perfectly)(input))
    assert (ranking.items, ranking.ties) == (["0", "1", "2", "3"], [])


@pytest.mark.parametrize(
    ("ranked", "groups"),
    [
        (["abcd"], "a b c d"),
        (["abcd", "acbd"], "a bc d"),
        (["abcd", "bcad", "cabd"], "abc d"),
        (["ab", "ab"], "a b cd"),
    ],
    ids=["clear", "even", "cycle", "left out"],
)
def test_tier_ends_only_where_a_majority_separates_it(ranked, groups):
    votes = [Sample([3, 1, 0, 2], ["abcd".index(letter) for letter in letters]) for letters in ranked]
    assert " ".join("".join("abcd"[item] for item in tier) for tier in split_into_tiers(range(4), votes)) == groups


@pytest.mark.parametrize("size", [2, 3, 12, 50])
@pytest.mark.parametrize("options", [{}, {"orderings": "random", "max_samples": 5}])
def test_model_that_echoes_the_prompt_order_ties_all_items(size, options):
    ranking = rank_items(make_numbers(size), llm=make_model(echo_prompt_order), **options)
    assert (ranking.ties, ranking.agreement, ranking.samples) == ([list(range(size))], 0, [])
    assert (ranking.complete, ranking.optimal) == (False, False)
    assert "repeated the order" in ranking.errors[0]
    assert ranking.usage.calls <= 12


def test_short_reply_that_skips_an_item_is_no_echo():
    assert not Sample([0, 1, 2], [0, 2]).is_echo


def test_long_list_with_nothing_relevant_is_one_tie():
    ranking = make_relevance_chain(make_model(rank_perfectly, lambda text: False)).invoke(
        make_request(make_numbers(30))
    )
    assert (ranking.ties, ranking.complete) == ([list(range(30))], True)


def test_reply_in_prompt_order_with_one_item_omitted_is_not_counted():
    ranking = rank_items(
        make_numbers(12), ranker=lambda input: [index for index in echo_prompt_order(input) if index != 4]
    )
    assert (ranking.ties, ranking.complete) == ([list(range(12))], False)


@pytest.mark.parametrize("size", [12, 50])
def test_occasional_echo_is_no_vote(size):
    def rank_with_random_echoes(input):
        return (echo_prompt_order if random.Random(repr(input)).random() < 0.4 else rank_perfectly)(input)

    ranking = rank_items(make_numbers(size), ranker=rank_with_random_echoes)
    assert (ranking.items, ranking.agreement, ranking.complete) == (sorted(make_numbers(size), key=int), 1, True)
    assert len(ranking.samples) < ranking.usage.calls


def test_agreement_excludes_unranked_pairs():
    shown = list(range(10))
    assert compute_agreement(shown, [Sample(shown, [0, 1]), Sample(shown, [1, 0])]) == 0


@pytest.mark.parametrize("size", [12, 50])
def test_unranked_item_is_reported_in_errors(size):
    items = make_numbers(size)
    ranking = rank_items(
        items, ranker=lambda input: [index for index in rank_perfectly(input) if input["items"][index] != "0"]
    )
    assert ranking.errors == ['no reply ranked the item "0": placed by guess']
    assert not ranking.complete


def test_bias_against_the_middle_is_not_mistaken_for_agreement():
    def rank_middle_last(input):
        return sorted(rank_perfectly(input), key=lambda position: 6 <= position < 14)

    assert rank_items(make_numbers(20), ranker=rank_middle_last).usage.calls > 2


def test_repeated_orderings_have_distinct_cache_keys():
    rng = random.Random(0)
    llm = make_model(lambda input: rng.sample(range(3), 3), cache=InMemoryCache())
    assert rank_items(make_numbers(3), llm=llm, max_concurrency=1).usage.calls == len(llm.calls) == 16


def test_deterministic_ranker_gets_each_ordering_at_most_twice():
    assert rank_items(make_numbers(3), ranker=make_noisy_ranker(0, 5)).usage.calls == 12


def raise_content_filter_error():
    raise ModelInvalidRequestError("the prompt was filtered by the content management policy")


REFUSALS = {
    "prose": lambda: "I can't help with that.",
    "flagged": lambda: AIMessage("", response_metadata={"finish_reason": "content_filter"}),
    "rejected": raise_content_filter_error,
}


def make_refusing_model(refused_items, refuse=REFUSALS["prose"]):
    def generate_reply(messages):
        prompt = messages[-1].text
        return refuse() if any(text in refused_items for text, _ in parse_prompt_items(prompt)) else build_reply(prompt)

    return FunctionChatModel(generate_reply)


@pytest.mark.parametrize("kind", REFUSALS)
@pytest.mark.parametrize(("size", "top_k"), [(2, None), (3, None), (20, None), (100, 10)])
def test_refused_item_ranks_last_and_the_others_are_sorted(size, top_k, kind):
    items = make_numbers(size)
    ranking = rank_items(items, llm=make_refusing_model({"1"}, REFUSALS[kind]), top_k=top_k)
    expected = [str(number) for number in range(size) if number != 1]
    assert (ranking.items[:-1][:top_k], ranking.items[-1], ranking.ties) == (expected[:top_k], "1", [])
    assert ranking.errors[-1] == 'the model would not rank the item "1": placed last'
    assert not ranking.complete
    assert ranking.usage.calls <= 24


def test_multiple_refused_items_all_rank_last():
    refused_items = {str(number) for number in range(1, 100, 9)}
    ranking = rank_items(make_numbers(100), llm=make_refusing_model(refused_items), top_k=5)
    assert (ranking.items[:5], set(ranking.items[-11:])) == (["0", "2", "3", "4", "5"], refused_items)


def test_accepted_item_is_excluded_from_group_testing():
    assert [call.shown for call in next(find_refused_items([[0, 1, 2]], accepted={1}))] == [[0], [2]]


def test_refusal_not_caused_by_an_item_raises_ranking_error():
    llm = FunctionChatModel(
        lambda messages: "No." if len(parse_prompt_items(messages[-1].text)) > 4 else reply_to_messages(messages)
    )
    with pytest.raises(RankingError):
        rank_items(make_numbers(12), llm=llm)
    assert len(llm.calls) <= 12


def test_providers_filter_is_a_refusal_through_a_real_client():
    def handle_request(messages):
        prompt = messages[-1]["content"]
        return (
            Fault("status", 400, "filtered by our content management policy")
            if '"1"' in prompt
            else build_reply(prompt)
        )

    with LoopbackModel(handle_request) as server:
        assert rank_items(make_numbers(6), llm=server.create_client(max_retries=0)).items == list("023451")


def test_model_that_refuses_everything_stops_after_seven_calls():
    llm = make_refusing_model(set(make_numbers(20)))
    with pytest.raises(RankingError, match="ranks none") as raised:
        rank_items(make_numbers(20), llm=llm)
    assert (len(llm.calls), raised.value.ranking.items) == (7, make_numbers(20))


@pytest.mark.parametrize("chain", [PermutationSelfConsistency, make_relevance_chain])
def test_random_failures_drop_no_item_and_are_all_reported(chain):
    for seed in range(40):
        rng, failed = random.Random(seed), []
        items = [str(rng.randrange(40)) for _ in range(rng.choice([1, 2, 3, 5, 9, 30]))]
        refused_items, rate = set(rng.choices(items, k=rng.randrange(3))), rng.choice([0, 0.2, 0.7])

        def generate_reply(messages, rng=rng, refused_items=refused_items, rate=rate, failed=failed):
            prompt = messages[-1].text
            fault = rng.choice(["prose", "error", "echo", "part", "noise"]) if rng.random() < rate else None
            if fault in ("prose", "error") or any(text in refused_items for text, _ in parse_prompt_items(prompt)):
                failed.append(prompt)
                return 1 / 0 if fault == "error" else "I would rather not."
            rankers = {
                "echo": echo_prompt_order,
                "part": lambda input: rank_perfectly(input)[:2],
                "noise": make_noisy_ranker(9, 9),
            }
            return build_reply(prompt, rankers.get(fault, rank_perfectly), lambda text: get_item_value(text) < 20)

        options = {"window": rng.choice([2, 3, 7, 20]), "top_k": rng.choice([None, 1, 5]), "max_concurrency": 1}
        try:
            ranking = chain(FunctionChatModel(generate_reply), max_samples=rng.choice([1, 3, 16]), **options).invoke(
                make_request(items)
            )
        except RankingError as error:
            ranking = error.ranking
        tied = [position for tie in ranking.ties for position in tie]
        assert sorted(ranking.order) == list(range(len(items)))
        assert len(tied) == len(set(tied))
        assert len(ranking.errors) >= len(failed) and (ranking.complete or ranking.errors)
        assert ranking.complete or failed or "rank" in ranking.errors[-1] or "repeated" in ranking.errors[-1]
        assert ranking._repr_html_()
