"""Guards against a small chat model's errors. The scripted replies imitate those of real models."""

import json

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

from langchain_cove import ChainOfVerification, EmbeddedChatModel, EmbeddedJudge, Judgement, VerificationError
from langchain_cove.document.markers import strip_markers
from langchain_cove.document.segments import Segment
from langchain_cove.local.chat import ONE_ENTRY, REPLY_CONTINUATION, _find_reply_end
from langchain_cove.profiles import SMALL_MODEL_PROFILE
from langchain_cove.runtime.parsing import EXPECTED_REPLY
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.small_model_prompts import SMALL_MODEL_PROMPTS
from tests.fakes.oracle import get_request, get_stage

TRUE_CLAIMS = ["The pass costs 260 euros.", "The sauna is extra.", "Towels cost 3 euros."]


@pytest.mark.parametrize(
    "reply",
    [
        '{1: "supported", 2: "supported"}, {"3": "no_claim"}',
        "No response can be provided as per your instructions.",
        json.dumps({"1": "supported", "2": {"supported": ["made up"]}, "3": "unsupported"}),
    ],
)
def test_claims_are_unchecked_and_the_error_suggests_a_judge_when_the_model_cannot_quote(reply):
    chain = ChainOfVerification(FunctionChatModel(lambda _: reply))
    with pytest.raises(VerificationError, match=r"judge=EmbeddedJudge\(\)") as raised:
        chain.invoke({"draft": " ".join(TRUE_CLAIMS), "context": TRUE_CLAIMS})
    assert [claim.verdict for claim in raised.value.result.claims] == ["unchecked"] * 3


def test_single_unparsable_verdict_also_suggests_a_judge():
    reply = {"1": {"supported": ["costs 260 euros"]}, "2": "unsupported", "3": {"supported": ["made up"]}}
    replies = iter([json.dumps(reply)])
    chain = ChainOfVerification(FunctionChatModel(lambda _: next(replies, "Sorry.")), edit="none")
    result = chain.invoke({"draft": " ".join(TRUE_CLAIMS), "context": TRUE_CLAIMS})
    assert [claim.verdict for claim in result.claims] == ["supported", "unsupported", "unchecked"]
    assert "judge=EmbeddedJudge()" in result.errors[0]


def build_small_chain(reply, **options):
    """Build a chain with the small-model profile, whose judge supports only claims that a source contains verbatim."""

    def judge_case(case):
        matches = [source for source in case["sources"] if strip_markers(case["claim"]) in source]
        return Judgement(verdict="supported" if matches else "refuted", sources=matches)

    llm = FunctionChatModel(lambda messages: json.dumps(reply(messages) if callable(reply) else reply))
    chain = ChainOfVerification(llm, judge=judge_case, **options)
    chain.plan.profile = chain.verify.profile = SMALL_MODEL_PROFILE
    return chain


@pytest.mark.parametrize(
    ("judgement", "answer"),
    [
        (Judgement(verdict="refuted", sources=[TRUE_CLAIMS[0]]), " ".join(TRUE_CLAIMS[:2])),
        (Judgement(verdict="unsupported", makes_claim=True), TRUE_CLAIMS[1]),
    ],
)
def test_small_model_corrects_from_quotes_and_does_not_rewrite_an_unsupported_sentence(judgement, answer):
    llm = FunctionChatModel(lambda _: json.dumps({"1": TRUE_CLAIMS[0]}))

    def judge_case(case):
        return judgement if "420" in case["claim"] else Judgement(verdict="supported", sources=[case["claim"]])

    chain = ChainOfVerification(llm, judge=judge_case)
    chain.plan.profile = chain.verify.profile = SMALL_MODEL_PROFILE
    result = chain.invoke({"draft": " ".join(TRUE_CLAIMS[:2]).replace("260", "420"), "context": " ".join(TRUE_CLAIMS)})
    assert (result.answer, len(llm.calls)) == (answer, len(judgement.sources))
    assert not any("Towels" in messages[-1].text for messages in llm.calls)


def test_correction_makes_no_call_for_the_adjacent_sentence():
    result = build_small_chain({"1": TRUE_CLAIMS[0]}).invoke(
        {"draft": " ".join(TRUE_CLAIMS).replace("260", "420"), "context": TRUE_CLAIMS}
    )
    assert (result.answer, result.usage.calls) == (" ".join(TRUE_CLAIMS), 1)


@pytest.mark.parametrize("rewrite", ["Eritrea exports zinc ore, garments, liquor and salt.", ""])
def test_unrelated_rewrite_is_rejected_and_adjacent_true_sentences_are_kept(rewrite):
    chain_input = {
        "draft": " ".join(TRUE_CLAIMS).replace("260", "420"),
        "context": [*TRUE_CLAIMS, rewrite or "Cats purr."],
    }
    assert build_small_chain({"1": rewrite}).invoke(chain_input).answer == " ".join(TRUE_CLAIMS[1:])


@pytest.mark.parametrize(
    ("header", "template"),
    [("", "- {} (a metal)"), ("", "- **{}**: a metal"), ("", "- {} – a metal"), ("| A | B |\n|-|-|\n", "| {} | ok |")],
)
def test_item_with_true_details_is_removed_if_it_fails_the_list_condition(header, template):
    def get_reply(messages):
        is_plan = "Ask only about" in messages[-1].text
        return {"1": ["What is it?"]} if is_plan else {"claim": "X is soft.", "question": "How hard is X?"}

    tin, iron = template.format("Tin"), template.format("Iron")
    chain_input = {"query": "Which metals are soft?", "draft": f"{header}{tin}\n{iron}", "context": [tin, iron]}
    chain_input["context"] += ["Tin is soft.", "| A | B |"]
    chain = build_small_chain(get_reply, edit="remove", prompts=SMALL_MODEL_PROMPTS)
    assert chain.invoke(chain_input).answer == header + tin


@pytest.mark.parametrize(("draft_value", "mark"), [("1", ""), ("-1", "\n\n(not confirmed by the sources)")])
def test_segment_too_long_for_the_judge_passes_only_if_a_source_has_it_verbatim(draft_value, mark):
    lines = "configure(option)\n" * 100
    llm = FunctionChatModel(lambda _: json.dumps({"supported": ["configure(option)"]}))
    chain = ChainOfVerification(llm, judge=EmbeddedJudge(), edit="remove")
    chain.plan.profile = chain.verify.profile = SMALL_MODEL_PROFILE
    draft = f"```python\n{lines}start({draft_value})\n```"
    result = chain.invoke({"draft": draft, "context": f"```\n{lines}start(1)\n```"})
    assert (result.passed, result.answer, llm.calls) == (not mark, draft + mark, [])


def test_list_condition_is_ignored_in_a_request_for_steps():
    chain = build_small_chain({"asks_for": "steps", "claim": "X is a tent.", "question": "What is X?", "count": 2})
    chain_input = {"query": "How do I return it?", "draft": "1. Pack\n2. Post", "context": ["Pack it. Post it."]}
    assert chain.invoke(chain_input).answer == "1. Pack\n2. Post"


def test_prompt_isolates_the_segment_and_omits_the_following_text():
    draft = "<draft>\nMars is red. <was>Io is pale blue.</was> <1>It is hot.</1> Rhea is cold.\n</draft>\n"
    prompt = SMALL_MODEL_PROMPTS["correct"].format_prompt(sources="", notes="", draft=draft).to_messages()[-1].text
    assert prompt == "Earlier: Io is pale…\nSentence: It is hot.\n"
    draft = "<draft>\nIo is blue. <1>It is hot.</1> Rhea is cold.\n</draft>\n"
    prompt = SMALL_MODEL_PROMPTS["plan"].format_prompt(conversation="", task="", draft=draft).to_messages()[-1].text
    assert prompt == 'Earlier: Io is blue.\n\nAsk only about this Sentence: "It is hot."\n'


@pytest.mark.parametrize(("query", "items"), [("Which metals are soft?", 3), ("Name two soft metals", 2)])
def test_count_absent_from_the_request_means_all_items(query, items):
    reply = {"claim": "X is soft.", "question": "How hard is X?", "count": 2, "items": ["Lead"]}
    chain_input = {"query": query, "draft": "- Tin\n- Gold", "context": ["Tin is soft. Gold is soft. Lead is soft."]}
    assert build_small_chain(reply).invoke(chain_input).answer.count("- ") == items


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"1": "a}", "2": ""', '{"1": "a}"'), ('{"1":["b"], "Note', '{"1":["b"]'), ('{"1": "a', None)],
)
def test_one_entry_reply_ends_after_its_first_value(text, expected):
    length = _find_reply_end(ONE_ENTRY, [], text)
    assert (length and text[:length]) == expected


@pytest.mark.parametrize(
    ("new", "is_allowed"),
    [("Ann Lee was born in New York City.", True), ("Tom Fox was born in Ely, Cambridgeshire.", False)],
)
def test_small_model_rewrite_must_keep_its_subject(new, is_allowed):
    assert is_rewrite_allowed("Ann Lee was born in Leeds.", new, is_repair=False) == is_allowed


@pytest.mark.parametrize(
    ("draft", "rewrite", "answer"),
    [
        ("Towels cost 9 euros [3].", "Towels cost 3 euros.", "Towels cost 3 euros [3]."),
        ("Towels [3] cost 9 euros [3].", "Towels cost 3 euros.", "Towels cost 3 euros [3]."),
        ("Towels cost 9 euros [2].", "Towels cost 3 euros [3].", "Towels cost 3 euros [3]."),
        ("Towels cost 9 euros.", "Towels cost 3 euros.", "Towels cost 3 euros."),
    ],
)
def test_small_model_correction_keeps_its_citation(draft, rewrite, answer):
    result = build_small_chain({"1": rewrite}).invoke({"draft": draft, "context": TRUE_CLAIMS})
    assert result.answer == answer


def test_small_model_plans_one_segment_per_call_and_skips_answers_that_the_judge_ignores():
    chain = build_small_chain({"1": ["How much?"]}, method="factor_revise")
    assert chain.invoke({"draft": " ".join(TRUE_CLAIMS), "context": TRUE_CLAIMS}).passed
    assert list(map(get_stage, chain.plan.llm.calls)) == ["plan"] * 3


@pytest.mark.parametrize(
    ("neighbour", "calls"),
    [("The sauna is extra.", 0), ("Guests pay extra for it.", 1), ("Sie ist im Preis nicht enthalten.", 1)],
)
def test_small_model_repairs_only_sentences_that_may_contain_a_pronoun(neighbour, calls):
    result = build_small_chain({}, edit="remove").invoke({"draft": f"Cats bark. {neighbour}", "context": [neighbour]})
    assert (result.answer, result.usage.calls) == (neighbour, calls)


def test_small_model_does_not_repair_a_sentence_before_a_removal():
    result = build_small_chain({}, edit="remove").invoke(
        {"draft": f"{TRUE_CLAIMS[0]} Cats bark.", "context": TRUE_CLAIMS}
    )
    assert (result.answer, result.usage.calls) == (TRUE_CLAIMS[0], 0)


@pytest.mark.parametrize(
    ("context", "rounds"), [([f"Page {n}. " + "It is mild. " * 100 for n in range(3)], 3), (None, 4)]
)
def test_small_model_completes_a_list_from_one_source_per_call_or_from_memory(context, rounds):
    chain = build_small_chain({"claim": "X is soft.", "question": "How hard is X?", "count": 2, "items": []})
    chain.invoke({"query": "Name two soft metals", "draft": "- Tin", "context": context})
    requests = [get_request(call) for call in chain.plan.llm.calls if get_stage(call) == "refill"]
    assert [request.count("<source") for request in requests] == [1 if context else 0] * rounds


@pytest.mark.parametrize(
    ("old", "new", "is_repair", "is_allowed"),
    [
        ('"Milan"', '"New York City"', False, True),
        ("The capital is Milan.", "Name: Rome", False, False),
        ("The capital is Milan.", "unsupported", False, False),
        ("It has two moons.", "Planet Mars has two moons.", True, True),
        ("It has two moons.", "Mars, named by Ann Lee, has two moons.", True, False),
    ],
)
def test_rewrite_of_a_value_or_a_repaired_sentence_adds_at_most_a_name(old, new, is_repair, is_allowed):
    assert is_rewrite_allowed(old, new, is_repair) == is_allowed


@pytest.mark.parametrize(
    ("count", "is_accepted"),
    [
        (12, False),
        (10, False),
        (9, True),
    ],
)
def test_count_that_is_not_a_number_in_the_request_is_not_accepted(count, is_accepted):
    assert SMALL_MODEL_PROFILE.is_count_stated(count, "Name 9 metals, or a dozen") == is_accepted


@pytest.mark.parametrize(("expected", "length"), [("line", 12), (None, None)])
def test_reply_ends_at_a_newline_only_if_one_line_is_expected(expected, length):
    assert _find_reply_end(expected, [], "It is Paris.\nAlso") == length


def test_list_completion_searches_the_top_passage_first_and_then_the_rest():
    def build_reply(messages):
        items = ["Lead"] if "Lead is" in messages[-1].text and "Tin is" not in messages[-1].text else []
        return json.dumps({"claim": "X is soft.", "question": "How hard is X?", "count": "all", "items": items})

    chain = build_small_chain({})
    chain.plan.llm = chain.verify.llm = FunctionChatModel(build_reply)
    chain_input = {"query": "Which metals are soft?", "draft": "- Tin", "context": ["Tin is soft.", "Lead is soft."]}
    assert chain.invoke(chain_input).answer == "- Tin\n- Lead"


def test_uncounted_list_gains_at_most_as_many_items_as_were_removed():
    list_reply = {"claim": "X is soft.", "question": "How hard is X?", "count": 3, "items": ["Lead", "Gold"]}
    chain = build_small_chain({})
    chain.plan.llm = chain.verify.llm = FunctionChatModel(
        lambda messages: json.dumps({"1": ["What?"]} if "<1>" in messages[-1].text else list_reply)
    )
    context = ["Tin is soft. Lead is soft. Gold is soft. Zinc is soft."]
    chain_input = {"query": "Name three soft metals", "draft": "- Tin\n- Iron\n\n* Zinc", "context": context}
    answer = chain.invoke(chain_input).answer
    assert [name for name in ("Tin", "Iron", "Zinc", "Lead", "Gold") if name in answer] == ["Tin", "Zinc", "Lead"]


def test_true_sentence_is_unchanged_if_its_repair_fails():
    chain = build_small_chain({"1": "Its sauna is extra large."}, edit="remove")
    result = chain.invoke({"draft": "The pass is free. Its sauna is extra.", "context": ["Its sauna is extra."]})
    assert (result.answer, result.usage.calls) == ("Its sauna is extra.", 1)


def is_rewrite_allowed(old, new, is_repair):
    return SMALL_MODEL_PROFILE.filter_rewrite(Segment((0, len(old)), old), new, is_repair) is not None


@pytest.mark.parametrize(
    "wrap",
    [
        lambda llm: llm.with_retry(),
        lambda llm: llm.with_config(tags=["mine"]),
        lambda llm: llm.bind(stop=["x"]).with_fallbacks([FunctionChatModel(lambda _: "")]),
    ],
)
def test_wrapped_embedded_model_gets_its_judge_prompts_and_limits(wrap):
    chain = ChainOfVerification(wrap(EmbeddedChatModel(device="cpu")))
    assert (type(chain.verify.judge), chain.verify.judge.device) == (EmbeddedJudge, "cpu")
    assert (chain.verify.profile, chain.bounds.max_concurrency) == (SMALL_MODEL_PROFILE, 8)
    assert chain.plan.prompts["plan"] is SMALL_MODEL_PROMPTS["plan"]


class MetalRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Tin is soft."), *(Document(f"Page {index}. " + "It is mild. " * 60) for index in range(12))]


@pytest.mark.parametrize(("asks_for", "is_grounded"), [("an answer", True), ("names", False)])
def test_small_model_drafts_from_the_top_search_results_unless_the_request_is_for_names(asks_for, is_grounded):
    def build_reply(messages):
        list_reply = {"asks_for": asks_for, "claim": "X is soft.", "question": "How hard is X?", "count": 1}
        return json.dumps(list_reply) if get_stage(messages) == "list" else "- Tin"

    chain = build_small_chain({}, evidence=MetalRetriever(), edit="none")
    chain.baseline.profile = SMALL_MODEL_PROFILE
    chain.baseline.llm = chain.plan.llm = chain.verify.llm = llm = FunctionChatModel(build_reply)
    chain.invoke("Name one soft metal")
    assert list(map(get_stage, llm.calls)).count("list") == 1
    draft_prompt = get_request(llm.calls[1])
    assert ("Tin is soft." in draft_prompt, "Page 11." in draft_prompt) == (is_grounded, False)


@pytest.mark.parametrize(
    ("text", "is_complete"),
    [('{"asks_for": "steps"', True), ('{"asks_for": "names", "claim": "X"', False), ('{"asks_for": "names"}', True)],
)
def test_list_reply_ends_after_its_first_value_unless_the_request_is_for_names(text, is_complete):
    hints = SMALL_MODEL_PROMPTS["list"].format_messages(query="")[0].additional_kwargs
    end = _find_reply_end(hints[EXPECTED_REPLY], [], text, hints[REPLY_CONTINUATION])
    assert end == (len(text) if is_complete else None)


@pytest.mark.parametrize(
    ("old", "new", "is_repair", "is_allowed"),
    [
        ("She speaks French and Dutch.", "He speaks French and Dutch.", False, False),
        ("She speaks French and Dutch.", "She speaks French and Czech.", False, True),
        ("It weighs 1.9 kg when packed.", "It has a weight of 1.9 kg when packed.", True, False),
        ("It weighs 1.9 kg when packed.", "Ridge weighs 1.9 kg when packed.", True, True),
    ],
)
def test_rewrite_neither_swaps_a_pronoun_nor_rewords_a_supported_sentence(old, new, is_repair, is_allowed):
    assert is_rewrite_allowed(old, new, is_repair) == is_allowed
