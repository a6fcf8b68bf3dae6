import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_cove import ChainOfVerification
from langchain_cove.document.release import find_last_break
from langchain_cove.document.segments import split_segments
from langchain_cove.runtime.runnable import concat_chunks
from tests.fakes.oracle import FACTS, LIST_QUERY, Oracle, format_fact, get_request, get_stage

PARIS, LIMA, CUSCO = (
    format_fact("capital", *pair) for pair in [("France", "Paris"), ("Peru", "Lima"), ("Peru", "Cusco")]
)
MOTTO = "The motto of Peru is Onward."
FACT_SOURCES = [format_fact(*key, value) for key, value in FACTS.items()]


@pytest.mark.parametrize("context", [None, FACT_SOURCES])
@pytest.mark.parametrize("markup_prefix", ["", "- "])
def test_verified_text_is_emitted_while_draft_is_streaming(make_model, context, markup_prefix):
    chunk_received = threading.Event()

    def stream_draft(_):
        yield f"{markup_prefix}{CUSCO}\n\n" + f"{markup_prefix}{PARIS}\n\n" * 12
        assert chunk_received.wait(20)
        yield f"{markup_prefix}{MOTTO}"

    chunks = []
    for chunk in ChainOfVerification(make_model(baseline=stream_draft), context=context).as_text().stream("?"):
        chunks.append(chunk)
        chunk_received.set()
    assert "".join(chunks).strip() == "\n\n".join([f"{markup_prefix}{LIMA}", *[f"{markup_prefix}{PARIS}"] * 12])


SENTENCES = [PARIS, CUSCO, MOTTO, "Its capital is Lima.", "Enjoy!", "Two things:"]
SEPARATORS = [" ", " ", "\n\n", "\n- ", "\n- ", "\n\n## ", "\n  - ", "\n1. ", "\n2. ", "\n\n> "]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(SEPARATORS), st.sampled_from(SENTENCES)), min_size=1, max_size=16), st.booleans()
)
def test_streamed_chunks_equal_invoke_answer_and_contain_no_unverified_text(parts, cite):
    draft = "".join(separator + text for separator, text in parts).strip().replace("Its", "Enjoy. Its")
    chain = ChainOfVerification(
        Oracle(draft).build_model(), context=FACT_SOURCES, cite=cite, stream_answer=True, method="factor_revise"
    )
    streamed_result, invoke_result = concat_chunks(list(chain.stream("?"))), chain.invoke("?")
    assert (streamed_result.answer, streamed_result.references) == (invoke_result.answer, invoke_result.references)
    assert "Cusco" not in streamed_result.answer and "Onward" not in streamed_result.answer


def test_added_list_items_are_streamed_before_following_text(make_model):
    draft = "1. France\n2. Kenya\n3. Spain\n\nEnjoy! Have fun! Do go!"
    chunks = list(ChainOfVerification(make_model(draft)).as_text().stream(LIST_QUERY))
    assert "".join(chunks) == "1. France\n2. Spain\n3. Italy\n\nEnjoy! Have fun! Do go!"


def test_sentence_depending_on_earlier_chunk_is_repaired(make_model):
    chunk_received = threading.Event()

    def reply_to_judge(messages):
        assert "Claim: Its" not in get_request(messages) or chunk_received.wait(20)

    llm = make_model(f"{PARIS} {PARIS} {MOTTO} Its capital is Lima. Bye!", judge=reply_to_judge)
    chunks = [(chunk, chunk_received.set())[0] for chunk in ChainOfVerification(llm).as_text().stream("?")]
    assert "".join(chunks) == f"{PARIS} {PARIS} {LIMA} Bye!"


@pytest.mark.parametrize(
    ("draft", "may_grow", "first_unsent"),
    [
        ("One is. Two is. Three is.", False, "Three is."),
        ("One is. Two is. Three is.", True, "One is."),
        ("A is so.\n\n# Title\n\nB.", False, "Title"),
        ("Hi.\n\nThe things are:\n\n- A", False, "The things are:"),
        ("The things are:\n\n- A\n- B. And.\n  - More", False, "B."),
        ("Hi.\n\nThere are three:\n\n- A\n- B\n- C", False, "There are three:"),
        (
            "Hallo.\n\nEs gibt drei wichtige Gründe dafür:\n\n- A\n- B\n- C",
            False,
            "Es gibt drei wichtige Gründe dafür:",
        ),
        ("- A\n- B\n\nDone! Bye!", True, "B"),
        ('{"a": 1, "b": 2}', False, "1"),
    ],
)
def test_text_is_withheld_while_later_edit_could_change_it(draft, may_grow, first_unsent):
    segments = split_segments(draft)
    assert segments[find_last_break(segments, 0, len(segments) - 1, may_grow=may_grow)].text == first_unsent


def test_answer_after_unmatched_closing_tag_is_verified_after_earlier_text_was_emitted(make_model):
    chunk_received = threading.Event()

    def stream_draft(_):
        yield f"{PARIS} " * 9
        assert chunk_received.wait(20)
        yield f"\n</think>{CUSCO} {MOTTO}"

    chunks = [
        (chunk, chunk_received.set())[0]
        for chunk in ChainOfVerification(make_model(baseline=stream_draft)).as_text().stream("?")
    ]
    assert "".join(chunks).replace(PARIS, "").strip() == LIMA


def test_closing_text_stream_does_not_wait_for_remaining_draft(make_model):
    stream_closed = threading.Event()

    def stream_draft(_):
        yield f"{PARIS} " * 12
        stream_closed.wait(20)
        yield LIMA

    llm = make_model(baseline=stream_draft)
    chunks = ChainOfVerification(llm).as_text().stream("?")
    assert next(chunks).startswith(PARIS)
    chunks.close()
    stream_closed.set()
    assert not any("Peru" in get_request(call) for call in llm.calls)


@pytest.mark.parametrize("leading_block", ["## Peru", "---"])
def test_heading_or_rule_before_only_failed_text_is_never_emitted(make_model, leading_block):
    chunks = ChainOfVerification(make_model(f"{leading_block}\n\n" + f"{MOTTO} " * 4)).as_text().stream("?")
    assert "".join(chunks) == "I could not verify an answer to this."


def test_emitted_list_introduction_is_not_rewritten_after_refill(make_model):
    llm = make_model("Here you go:\n\n1. France\n2. Spain")
    assert "".join(ChainOfVerification(llm).as_text().stream(LIST_QUERY)).endswith("3. Italy")
    assert "correct" not in map(get_stage, llm.calls)
