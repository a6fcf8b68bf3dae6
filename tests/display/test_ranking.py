import html
import re

import pytest
from langchain_core.documents import Document

from langchain_cove import Ranking
from langchain_cove.display.ranking import format_order
from tests.ranking.voters import make_model, make_numbers, rank_items, rank_perfectly

MARKUP = '"><script>alert(1)</script>'


def get_row_texts(ranking):
    return [html.unescape(row) for row in re.findall(r"(?s)<bdi.*?>(.*?)</bdi>", ranking._repr_html_())]


def get_heatmap(ranking):
    maps = re.findall(
        r'cove-heatmap" aria-hidden="true">(.*?)</span></summary>', ranking._repr_html_().split("<details", 1)[1]
    )
    return [[int(cell or 0) for cell in re.findall(r"<span[^>]*>(\d*)</span>", row)] for row in maps]


def get_titles(ranking):
    return re.findall(r"<h[23].*?>(.*?)</h", ranking._repr_html_())


def build_ranking(items, samples, **fields):
    fields = {"agreement": 0.5, "optimal": True, "complete": True} | fields
    return Ranking(items=items, order=list(range(len(items))), samples=samples, **fields)


def test_items_with_common_prefix_show_first_difference_and_full_text():
    items = [f"{'Dear team, ' * 40}{number}{' and so on' * 40}" for number in "201"]
    ranking = rank_items(items, ranker=rank_perfectly)
    assert [re.search(r"\d", row)[0] for row in get_row_texts(ranking)] == ["0", "1", "2"]
    assert all(item in ranking._repr_html_() for item in items)


@pytest.mark.parametrize("size", [8, 45], ids=["whole list", "in parts"])
def test_heatmap_counts_only_sampled_ranks(size):
    def rank_with_omission(input):
        return [index for index in rank_perfectly(input) if input["items"][index] != "0" or index % 2]

    ranking = rank_items(make_numbers(size), ranker=rank_with_omission, max_samples=8)
    assert any(len(sample) < len(shown) for sample, shown in zip(ranking.samples, ranking.shown, strict=True))
    assert (len(get_heatmap(ranking)), len(get_row_texts(ranking))) == (min(size, 20), size)
    for index, row in zip(ranking.order, get_heatmap(ranking), strict=False):
        ranks = [
            min(20, sorted(map(ranking.order.index, shown))[sample.index(index)])
            for sample, shown in zip(ranking.samples, ranking.shown, strict=True)
            if index in sample
        ]
        assert row == [ranks.count(rank) for rank in range(len(row))] and sum(row) == len(ranks)


def test_item_that_every_vote_omits_has_an_empty_heatmap_and_makes_the_ranking_incomplete():
    def rank_with_omission(input):
        return [index for index in rank_perfectly(input) if input["items"][index] != "7"]

    ranking = rank_items(make_numbers(10), ranker=rank_with_omission)
    assert get_titles(ranking)[0] == "Incomplete" and ranking._repr_html_().count("no votes") == 1
    assert get_heatmap(ranking)[get_row_texts(ranking).index("7")] == [0] * 10


def test_heatmap_of_a_long_list_is_diagonal_under_a_perfect_ranker():
    heatmap = get_heatmap(rank_items(make_numbers(60), ranker=rank_perfectly))
    assert [[rank for rank, count in enumerate(row) if count] for row in heatmap] == [[rank] for rank in range(20)]


def test_ranks_above_heatmap_size_share_last_column():
    assert get_heatmap(build_ranking(make_numbers(25), [list(range(25))[::-1]]))[0] == [0] * 20 + [1]


def test_incomplete_ranking_shows_warning_first_and_omits_agreement():
    ranking = rank_items(make_numbers(60), ranker=rank_perfectly, max_calls=3)
    assert get_titles(ranking) == ["Incomplete", "Order"] and "agreement" not in ranking._repr_html_()


@pytest.mark.parametrize(
    ("fields", "warning"),
    [({"complete": False}, "Incomplete. Do not rely"), ({"shortened": [0]}, "Read in part."), ({}, "1. a")],
)
def test_copied_order_starts_with_any_warning(fields, warning):
    text = format_order(build_ranking(["a", "b"], [[0, 1]], **fields))
    assert text.startswith(warning) and text.endswith("1. a\n2. b")


def test_agreement_is_not_rounded_up_to_one():
    assert "agreement 0.99" in build_ranking(["a", "b"], [[0, 1]] * 2, agreement=0.999)._repr_html_()


def test_truncated_items_and_full_tie_show_warnings():
    assert get_titles(rank_items(["1 " + "x" * 50, "0"], llm=make_model(), max_item_chars=9)) == [
        "Read in part",
        "Order",
    ]
    assert get_titles(build_ranking(["a", "b"], [[0, 1], [1, 0]], ties=[[0, 1]])) == ["All tied", "Order"]


@pytest.mark.parametrize("items", [[], ["7"]])
def test_fewer_than_two_items_omit_agreement(items):
    ranking = rank_items(items, ranker=rank_perfectly)
    assert get_titles(ranking) == ["Nothing to rank"] and "agreement" not in ranking._repr_html_()


def test_duplicate_items_share_rank_and_votes():
    ranking = rank_items([{"n": 1}, {"n": 0}, {"n": 1}, {"n": 2}], ranker=rank_perfectly)
    assert format_order(ranking) == "1. n: 0\n2. n: 1\n2. n: 1\n4. n: 2"
    assert re.findall(r'cove-rank">(\d)', ranking._repr_html_()) == ["1", "2", "2", "4"]
    assert ranking._repr_html_().count(">tied<") == 2 and get_heatmap(ranking)[1] == get_heatmap(ranking)[2]


def test_items_and_errors_are_escaped():
    markup = build_ranking([MARKUP, Document(MARKUP * 20)], [], complete=False, errors=[MARKUP])._repr_html_()
    assert "<script" not in markup and html.escape(MARKUP * 20) in markup and markup.count("no votes") == 2
