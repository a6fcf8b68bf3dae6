"""The judges' decision rules, with scripted model outputs."""

from string import ascii_lowercase

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langchain_cove import Abstention, ChainOfVerification, EmbeddedJudge, InputError, NLIJudge
from langchain_cove.judges import calibration, probe
from langchain_cove.judges.probe_prompts import EXPRESSION_PROMPT, PEERS_PROMPT, SENTENCE_TYPE_PROMPT
from langchain_cove.testing import FunctionChatModel

ENTAILS, CONTRADICTS, NEUTRAL = (0.999, 0.001), (0.001, 0.999), (0.001, 0.001)
ANN = "Ann Lee\nAnn Lee was born in York. She keeps bees."
TOM = "Tom Fox\nTom Fox was born in Leeds. He keeps goats."
LONG_CLAIM = "The old stone lighthouse at Varn guides fishing boats past seven rocky islands."


class ScriptedJudge(EmbeddedJudge):
    """Replaces the NLI model with `nli(premise, hypothesis)`, and the probes' scores with the other arguments.

    `replies` maps a few-shot prompt to the chat model's reply.
    """

    def __init__(self, nli, claim=9.0, support=1.0, caution_or_gap=1.0, replies=None, **options):
        super().__init__(**options)
        self.nli, self.state, self.pairs = nli, [claim, support, caution_or_gap], []
        self.replies, self.requests = replies or {}, []

    def score_pairs(self, name, pairs):
        self.pairs += pairs
        return [self.nli(*pair) for pair in pairs]

    def encode_statements(self, inputs):
        return [np.array([self.state])]

    def generate_reply(self, prompt, request):
        self.requests.append((prompt, request))
        return self.replies.get(prompt, "")


class YesNoJudge(ScriptedJudge):
    """Entails `answer` to every yes/no question, or neither answer if it is None. Everything else is supported."""

    def __init__(self, answer, scores=(ENTAILS, CONTRADICTS)):
        super().__init__(self.score_pair, caution_or_gap=0.0)
        self.answer, self.scores, self.calls = answer, scores, []

    def score_pair(self, premise, hypothesis):
        question, _, reply = hypothesis.rpartition(" ")
        if reply not in ("Yes.", "No.") or not question:
            return ENTAILS
        self.calls += [(premise, question)] * (reply == "Yes.")
        return NEUTRAL if self.answer is None else self.scores[self.answer != (reply == "Yes.")]


@pytest.fixture(autouse=True)
def scripted_probes(monkeypatch):
    def compute_score(name, features):
        if name == "token":  # one token's score varies less than the mean state's
            return 0.4 + features[0][1] / 2
        probe_names = ["claim", "support", "caution_or_gap"]
        return features[probe_names.index(name)] if name in probe_names else calibration.compute_score(name, features)

    monkeypatch.setattr(probe, "compute_score", compute_score)


def score_birthplace(premise, hypothesis):
    """Resolve a pronoun to the subject of `premise`, as the real NLI model does."""
    is_about_another = "Ann" in hypothesis and "Ann Lee was" not in premise
    return ENTAILS if "Leeds" in premise and not is_about_another else CONTRADICTS


@pytest.mark.parametrize(
    "case_fields",
    [
        {"question": "Ann Lee: Where was she born?"},
        {"question": "Ann Lee's birth in Leeds: When was that?"},
        {"question": "Where was Ann Lee born?"},
        {"before": "Ann Lee is a beekeeper."},
        {"before": "Our beekeeper is Ann Lee."},
        {"earlier": ["Tom Fox is a farmer.", "Ann Lee is a beekeeper.", "She is tall."]},
        {"label": "Ann Lee"},
        {"query": "Who is Ann Lee?"},
    ],
)
def test_source_on_another_person_does_not_support_a_pronoun(case_fields):
    judgement = ScriptedJudge(score_birthplace).invoke(
        {"claim": "She was born in Leeds.", "sources": [TOM, ANN], **case_fields}
    )
    assert (judgement.verdict, judgement.sources) == ("refuted", ["Ann Lee was born in York."])


@pytest.mark.parametrize(
    ("claim", "scores_with_subject", "verdict"),
    [
        ("She keeps goats.", NEUTRAL, "unsupported"),
        ("In summer her goats are kept outside.", NEUTRAL, "unsupported"),
        ("She keeps goats.", ENTAILS, "supported"),
        ("Goats are kept.", NEUTRAL, "supported"),
        ("Goats are kept.", CONTRADICTS, "unsupported"),
    ],
)
def test_segment_absent_from_its_subjects_source_must_be_entailed_with_an_explicit_subject(
    claim, scores_with_subject, verdict
):
    def score_pair(premise, hypothesis):
        return NEUTRAL if "goats" not in premise else scores_with_subject if "Ann" in hypothesis else ENTAILS

    case = {"claim": claim, "sources": [TOM, ANN], "before": "Ann Lee is tall."}
    assert ScriptedJudge(score_pair).invoke(case).verdict == verdict


def test_segment_supported_by_its_subjects_source_too_is_supported():
    sources = ["Tom Fox\nHe keeps white goats.", "Ann Lee\nShe keeps pale goats."]
    case = {"claim": "She keeps white goats.", "sources": sources, "before": "Ann Lee is tall."}
    assert (
        ScriptedJudge(lambda premise, _: NEUTRAL if "Tell me" in premise else ENTAILS).invoke(case).verdict
        == "supported"
    )


def test_pronoun_is_unsupported_when_no_source_mentions_the_subject():
    case = {"claim": "She was born in Leeds.", "sources": [TOM], "question": "Ann Lee: Where was she born?"}
    assert ScriptedJudge(score_birthplace).invoke(case).verdict == "unsupported"


def test_source_on_another_person_does_not_refute_a_pronoun():
    case = {"claim": "She keeps goats.", "sources": [TOM, ANN], "question": "Ann Lee: What does she keep?"}
    assert (
        ScriptedJudge(lambda premise, _: CONTRADICTS if "Tom" in premise else NEUTRAL).invoke(case).verdict
        == "unsupported"
    )


def test_new_topic_is_supported_if_the_previous_topics_source_does_not_contradict_it():
    sources = ["Returns\nSend items back within 30 days.", "Shipping\nOrders arrive within 3 days."]
    case = {"claim": "Orders arrive within 3 days.", "sources": sources, "query": "How do returns work?"}
    assert (
        ScriptedJudge(lambda premise, _: ENTAILS if "arrive" in premise else NEUTRAL).invoke(case).verdict
        == "supported"
    )


@pytest.mark.parametrize(
    "case_fields", [{"question": "Ann Lee: Where?"}, {"question": "Where?"}, {"before": "Tom Fox is a farmer."}]
)
def test_statement_with_an_explicit_subject_is_scored_once_and_unchanged(case_fields):
    judge = ScriptedJudge(lambda *_: ENTAILS)
    judge.invoke({"claim": "Ann Lee keeps bees.", "sources": [ANN, TOM, "Hives\nBees live in hives."], **case_fields})
    assert [hypothesis for _, hypothesis in judge.pairs] == ["Ann Lee keeps bees."]


def test_source_that_omits_the_subject_can_support_the_claim():
    case = {"claim": "Take one a day.", "sources": ["Adults take one a day."], "question": "Zentol: What is the dose?"}
    assert (
        ScriptedJudge(lambda _, hypothesis: NEUTRAL if "Zentol" in hypothesis else ENTAILS).invoke(case).verdict
        == "supported"
    )


@pytest.mark.parametrize(
    ("claim", "earlier"),
    [
        ("Tom Fox was born in Leeds.", ["Ann Lee is a beekeeper."]),
        ("Her friend Tom Fox was born in Leeds.", ["Ann Lee is a beekeeper."]),
        ("He was born in Leeds.", ["Tom Fox is a farmer."]),
        ("He was born in Leeds.", ["Ann Lee married Tom Fox."]),
        ("He was born in Leeds.", ["Tom Fox is a farmer.", "He married Ann Lee."]),
        ("He was born in Leeds.", ["Ann Lee is a beekeeper.", "Our farmer is Tom Fox.", "He is tall."]),
    ],
)
def test_segment_that_may_refer_to_the_other_person_is_supported(claim, earlier):
    case = {"claim": claim, "sources": [TOM, ANN], "earlier": earlier}
    assert ScriptedJudge(score_birthplace).invoke(case).verdict == "supported"


@pytest.mark.parametrize(
    ("segment", "verdict"),
    [
        ("Happy to help!", "no_claim"),
        ("Enjoy your $15 gift!", "unsupported"),
        ("In 45 words:", "no_claim"),
        ("To claim your $940 refund:", "unsupported"),
    ],
)
def test_segment_with_a_missing_number_is_skipped_only_if_it_is_a_lead_in_with_a_count(segment, verdict):
    assert ScriptedJudge(lambda *_: NEUTRAL, claim=-9).invoke({"claim": segment, "sources": [ANN]}).verdict == verdict


@pytest.mark.parametrize(
    ("segment", "options", "is_nli_called"),
    [
        (LONG_CLAIM, {}, False),
        (LONG_CLAIM, {"support": 0.3}, True),
        (LONG_CLAIM, {"support": 0.7, "unit_threshold": 0.99}, True),
        (LONG_CLAIM.replace("seven", "41"), {}, True),
        ("It guides boats.", {}, True),
    ],
)
def test_nli_model_is_called_only_when_the_probe_is_uncertain(segment, options, is_nli_called):
    judge = ScriptedJudge(lambda *_: CONTRADICTS, **options)
    judge.invoke({"claim": segment, "sources": [LONG_CLAIM]})
    assert bool(judge.pairs) == is_nli_called


@pytest.mark.parametrize("planned", [{}, {"question": "What?"}])
@pytest.mark.parametrize(("claim", "source"), [("[1]", LONG_CLAIM), (LONG_CLAIM, " ")])
def test_empty_statement_or_source_is_unsupported(claim, source, planned):
    assert (
        ScriptedJudge(lambda *_: ENTAILS).invoke({"claim": claim, "sources": [source], **planned}).verdict
        == "unsupported"
    )


def test_finding_is_the_premise_when_there_are_no_sources():
    judgement = ScriptedJudge(lambda *_: CONTRADICTS).invoke(
        {"claim": LONG_CLAIM, "sources": [], "finding": LONG_CLAIM}
    )
    assert judgement.verdict == "refuted"


@pytest.mark.parametrize(
    ("source", "scores", "verdict"),
    [(ANN, CONTRADICTS, "refuted"), (ANN, NEUTRAL, "unsupported"), ("Leeds has a canal.", CONTRADICTS, "unsupported")],
)
def test_only_an_on_topic_source_refutes(source, scores, verdict):
    case = {"claim": "Ann Lee was born in Leeds.", "sources": [source], "question": "Where?"}
    assert ScriptedJudge(lambda *_: scores).invoke(case).verdict == verdict


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [((0.2, 0.0), CONTRADICTS, "refuted"), (CONTRADICTS, (0.85, 0.0), "supported")],
)
def test_entailing_source_takes_precedence_over_a_contradicting_one(first, second, verdict):
    sources = ["Bees\nBees make honey in hives.", "Wasps\nWasps make no honey, but bees do."]
    judge = ScriptedJudge(lambda premise, _: second if "Wasps" in premise else first)
    assert judge.invoke({"claim": "Bees make honey.", "sources": sources, "question": "What?"}).verdict == verdict


def test_off_topic_contradiction_does_not_mask_an_on_topic_one():
    sources = ["Leeds has a canal, a weir and a lock.", "Ann Lee was born in York."]
    case = {"claim": "Ann Lee was born in Leeds.", "sources": sources, "question": "Which canal, weir or lock?"}
    assert ScriptedJudge(lambda *_: CONTRADICTS).invoke(case).verdict == "refuted"


def test_judge_abstains_on_a_segment_over_the_length_limit():
    with pytest.raises(Abstention, match="too long"):
        ScriptedJudge(lambda *_: ENTAILS).invoke({"claim": LONG_CLAIM[:-1] * 30, "sources": [LONG_CLAIM]})


@pytest.mark.parametrize("build_judge", [lambda: NLIJudge(threshold=70), lambda: EmbeddedJudge(unit_threshold=0)])
def test_threshold_outside_zero_to_one_is_an_input_error(build_judge):
    with pytest.raises(InputError, match="between 0 and 1"):
        build_judge()


@pytest.mark.parametrize(
    ("claim", "scores", "verdict"),
    [
        ("Ann Lee has an award from Oslo.", ENTAILS, "unsupported"),
        ("Ann Lee has an award from Oslo.", CONTRADICTS, "refuted"),
        ("Ann Lee has an award from Rome, and lives in Oslo.", ENTAILS, "supported"),
        ("Ann Lee has a pension, and lives in Oslo.", ENTAILS, "supported"),
    ],
)
def test_label_and_value_from_different_sections_do_not_support_a_claim(claim, scores, verdict):
    sources = ["Ann Lee: Career\nAwards from: Rome\n\nPension: yes", "Ann Lee: Home\nCity: Oslo"]
    judge = ScriptedJudge(lambda premise, _: scores if "Career" in premise and "Oslo" in premise else NEUTRAL)
    assert judge.invoke({"claim": claim, "sources": sources, "question": "What?"}).verdict == verdict


@pytest.mark.parametrize(("title", "verdict"), [("", "supported"), ("Bees\n", "unsupported")])
def test_more_sources_are_scored_when_no_title_names_the_subject(title, verdict):
    sources = [*(f"{title}Bees make honey, says {name}." for name in ("Ann", "Tom", "Sue")), "Insects that make honey."]
    judge = ScriptedJudge(lambda premise, _: ENTAILS if "Insects" in premise else NEUTRAL)
    assert judge.invoke({"claim": "Bees make honey.", "sources": sources, "question": "What?"}).verdict == verdict


def test_statement_without_matching_terms_is_not_supported_by_its_subject_alone():
    case = {"claim": "Whatever.", "sources": [ANN], "question": "Ann Lee: What?"}
    assert (
        ScriptedJudge(lambda _, hypothesis: ENTAILS if "Ann" in hypothesis else NEUTRAL).invoke(case).verdict
        == "unsupported"
    )


@pytest.mark.parametrize(
    ("segment", "answer", "verdict"),
    [
        ("Yes.", True, "supported"),
        ("**No**", False, "supported"),
        ("Yes!", False, "refuted"),
        ("Nein.", True, "refuted"),
        ("No.", None, "unsupported"),
        ("Yes, she keeps bees.", False, "refuted"),
        ("No. She keeps bees.", True, "refuted"),
        ("Yes, she keeps bees.", True, "supported"),
        ("Yes, she keeps bees.", None, "unsupported"),
        ("Yes, she keeps 41 bees for $93.", True, "unsupported"),
        ("No goats are kept.", True, "supported"),
        ("No. 1 is her hive.", True, "supported"),
        ("SIM: none.", False, "supported"),
    ],
)
def test_leading_yes_or_no_is_compared_with_the_sources_answer(segment, answer, verdict):
    case = {"claim": segment, "sources": [ANN, "Her hive is No. 1."], "query": "Does Ann keep bees?"}
    assert YesNoJudge(answer).invoke(case).verdict == verdict


@pytest.mark.parametrize(
    ("case_fields", "expected"),
    [
        ({"query": "does ann keep bees"}, ["does ann keep bees"]),
        ({"query": "Write an FAQ", "before": "**Has she bees?**"}, ["Has she bees?"]),
        ({"query": "Write an FAQ", "label": "Has she bees?"}, ["Has she bees?"]),
        ({"query": "Has she bees?", "question": "What does she keep?"}, ["Has she bees?"]),
        ({"query": "Has she bees? And goats?"}, ["Has she bees?"]),
        ({"query": "Where is she from? Has she bees?", "before": "She is from York."}, ["Has she bees?"]),
        ({}, []),
    ],
)
def test_yes_answers_the_question_in_the_draft_or_else_in_the_request(case_fields, expected):
    judge = YesNoJudge(True)
    judge.invoke({"claim": "Yes.", "sources": [ANN], **case_fields})
    assert [question for _, question in judge.calls] == expected


@pytest.mark.parametrize("query", ["Has she goats? And bees?", "And bees? Has she goats?"])
def test_sentence_that_starts_with_yes_answers_the_question_that_shares_its_terms(query):
    judge = YesNoJudge(False)
    assert judge.invoke({"claim": "Yes, she keeps bees.", "sources": [ANN], "query": query}).verdict == "refuted"
    assert [question for _, question in judge.calls] == ["And bees?"]


@pytest.mark.parametrize("judge", [YesNoJudge(None), YesNoJudge(False, ((0.4, 0.0), (0.0, 0.4)))])
@pytest.mark.parametrize("sentence", ["Yes", "Yes, she keeps bees"])
def test_yes_that_the_sources_do_not_decide_stays_with_a_mark_and_does_not_pass(judge, sentence):
    llm = FunctionChatModel(lambda _: "{}")
    chain_input = {"query": "Does Ann sell honey?", "draft": f"{sentence}.", "context": ANN}
    result = ChainOfVerification(llm, judge=judge, edit="remove").invoke(chain_input)
    assert (result.passed, result.answer, llm.calls) == (False, f"{sentence} (not confirmed by the sources).", [])


@pytest.mark.parametrize(("scores", "verdict"), [(ENTAILS, "supported"), ((0.7, 0.0), "unsupported")])
def test_number_from_the_request_is_left_to_the_nli_model(scores, verdict):
    case = {"claim": "Your 14-year-old pays $10.", "sources": ["Children over 12 pay $10."], "query": "My son is 14."}
    assert ScriptedJudge(lambda *_: scores).invoke(case).verdict == verdict


@pytest.mark.parametrize(("filler_count", "is_complete"), [(3, True), (300, False)])
def test_long_sources_are_excerpted_for_a_yes_no_question(filler_count, is_complete):
    judge, sources = YesNoJudge(True), [*(f"Hive {index} is painted." for index in range(filler_count)), ANN]
    judgement = judge.invoke({"claim": "Yes.", "sources": sources, "query": "Does Ann keep bees?"})
    ((premise, _),) = judge.calls
    assert ("keeps bees" in premise, "painted" in premise, judgement.sources) == (
        True,
        is_complete,
        ["She keeps bees."],
    )


@pytest.mark.parametrize(
    ("argument", "premise"),
    [("Oslo", "Oslo. sky: snow."), ("Snow in Oslo", "sky: snow."), ("the weather in Oslo", "sky: snow.")],
)
def test_tool_result_is_titled_with_an_argument_that_the_user_named(argument, premise):
    judge = ScriptedJudge(lambda *_: ENTAILS)
    chat = [
        HumanMessage("How is the weather in Oslo?"),
        AIMessage("", tool_calls=[{"name": "weather", "args": {"city": argument, "days": [1]}, "id": "1"}]),
        ToolMessage('{"sky": "snow"}', tool_call_id="1"),
        AIMessage("Oslo has snow."),
    ]
    (claim,) = ChainOfVerification(FunctionChatModel(lambda _: ""), judge=judge).invoke(chat).claims
    assert (judge.pairs, claim.sources[0].quotes) == ([(premise, "Oslo has snow.")], ['"sky": "snow"'])


def test_all_body_lines_are_quoted_when_only_the_title_matches_the_question():
    case = {"claim": "Yes.", "sources": [TOM, "Ann Lee\nShe was born in 1931. She keeps bees."], "query": "Is Lee old?"}
    assert sorted(YesNoJudge(True).invoke(case).sources) == ["She keeps bees.", "She was born in 1931."]


PLANS = ["The Basic plan costs $10 a month. It includes email support.", "The Pro plan costs $27. It includes backups."]


def score_equation(premise, hypothesis):
    """Overlook a reversed direction beside an equation, and doubt a masked number, as the real NLI model does."""
    if "laptop" in hypothesis or ("X" in hypothesis and "more than Pro" in hypothesis):
        return NEUTRAL
    return (0.95, 0.03) if "=" in premise else (0.3, 0.6) if "X" in hypothesis else NEUTRAL


@pytest.mark.parametrize("planned", [{}, {"question": "How much?"}])
@pytest.mark.parametrize(
    ("claim", "expression", "verdict"),
    [
        ("The plans cost $37 together.", "10 + 27", "supported"),
        ("The two plans cost $37 together.", "$10 + $27", "supported"),
        ("Basic costs $17 less than Pro.", "10 - 27", "supported"),
        ("Basic costs 63% less than Pro.", "(27 - 10) / 27 * 100", "supported"),
        ("Basic costs $17 more than Pro.", "27 - 10", "unsupported"),
        ("The plans cost $38 together.", "10 + 27", "unsupported"),
        ("The plans cost $38 together.", "11 + 27", "unsupported"),
        ("The plans cost $37 together.", "", "unsupported"),
        ("The plans cost $37 together, or $401 a year.", "10 + 27", "unsupported"),
        ("The plans cost $37 together, with a laptop.", "10 + 27", "unsupported"),
    ],
)
def test_missing_number_is_supported_if_an_expression_over_the_sources_gives_it(claim, expression, verdict, planned):
    judge = ScriptedJudge(score_equation, support=0.0, replies={EXPRESSION_PROMPT: expression})
    assert judge.invoke({"claim": claim, "sources": PLANS, **planned}).verdict == verdict


def test_expression_prompt_hides_the_claimed_number_and_the_operands_are_quoted():
    judge = ScriptedJudge(score_equation, support=0.0, replies={EXPRESSION_PROMPT: "10 + 27"})
    judgement = judge.invoke({"claim": "The plans cost $37 together.", "sources": PLANS})
    (request,) = (text for prompt, text in judge.requests if prompt == EXPRESSION_PROMPT)
    assert request.endswith("The plans cost $X together.")
    assert judgement.sources == ["The Basic plan costs $10 a month.", "The Pro plan costs $27."]


def test_quantity_in_the_request_can_be_an_operand():
    judge = ScriptedJudge(score_equation, support=0.0, replies={EXPRESSION_PROMPT: "15 * 27"})
    case = {"claim": "15 Pro seats cost $405.", "sources": PLANS, "query": "What do 15 Pro seats cost?"}
    assert judge.invoke(case).verdict == "supported"


def build_gap_judge(presence=0.0, sentence_type="Missing: a trial", scores=NEUTRAL, support=0.0, **options):
    """`presence` is the entailment with which a source that has the word "trial" gives the topic."""

    def score_pair(premise, hypothesis):
        if hypothesis.startswith("This tells us"):
            return (presence * ("trial" in premise), 0.0)
        return ENTAILS if "could not find a trial" in premise else scores

    return ScriptedJudge(score_pair, support=support, replies={SENTENCE_TYPE_PROMPT: sentence_type}, **options)


def check_gap(draft, sources, judge=None):
    chain = ChainOfVerification(FunctionChatModel(lambda _: "{}"), judge=judge or build_gap_judge(), edit="remove")
    return chain.invoke({"draft": draft, "context": sources})


PASSED, MARKED = ("supported", False, True), ("unsupported", True, True)
REMOVED, PASSING_PROBES = ("unsupported", False, False), {"scores": ENTAILS, "support": 1.0}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, PASSED),
        ({"presence": 0.3}, MARKED),
        ({"scores": CONTRADICTS}, MARKED),
        ({"presence": 0.9}, REMOVED),
        (PASSING_PROBES, PASSED),
        ({"presence": 0.9, **PASSING_PROBES}, MARKED),
        ({"presence": 0.9, "claim": -9}, MARKED),
        ({"presence": 0.9, "caution_or_gap": 0.2, **PASSING_PROBES}, PASSED),
        ({"sentence_type": "Missing: an unrelated topic"}, REMOVED),
        ({"sentence_type": "Safety"}, MARKED),
        ({"sentence_type": "Safety", **PASSING_PROBES}, PASSED),
        ({"sentence_type": "Safety", "scores": CONTRADICTS}, ("refuted", False, False)),
        ({"sentence_type": ""}, REMOVED),
    ],
)
def test_true_gap_and_uncontradicted_caution_stay_in_the_answer(options, expected):
    result = check_gap("Basic plan trial.", [*PLANS, "Ask about a trial."], build_gap_judge(**options))
    (claim,) = result.claims
    assert (claim.verdict, claim.is_caution, "Basic plan trial" in result.answer) == expected
    assert result.passed == (result.answer == result.draft)


@pytest.mark.parametrize(("sentence_count", "mark"), [(100, ""), (300, " (not confirmed by the sources)")])
@pytest.mark.parametrize("options", [{}, PASSING_PROBES])
def test_gap_passes_only_if_every_window_of_the_sources_was_read(options, sentence_count, mark):
    sources = " ".join(["Each plan has many features."] * sentence_count)
    result = check_gap("No trial is mentioned.", sources, build_gap_judge(**options))
    assert (result.passed, result.answer) == (not mark, f"No trial is mentioned{mark}.")


def test_false_gap_is_found_in_the_last_window_of_long_sources():
    sources = ["Each plan has many features. " * 300, "A trial lasts a week."]
    (claim,) = check_gap("No trial is mentioned.", sources, build_gap_judge(presence=0.9)).claims
    assert (claim.verdict, claim.is_caution) == ("unsupported", False)


def test_gap_premise_has_the_statements_name_for_the_sources():
    replies = {SENTENCE_TYPE_PROMPT: "Missing: a trial"}
    judge = ScriptedJudge(
        lambda premise, _: ENTAILS if "The leaflet" in premise else NEUTRAL, 9.0, 0.0, replies=replies
    )
    assert judge.invoke({"claim": "The leaflet mentions no trial.", "sources": PLANS}).verdict == "supported"


def test_gap_with_an_invented_number_fails():
    assert [claim.verdict for claim in check_gap("No reason for the $99 trial is given.", PLANS).claims] == [
        "unsupported"
    ]


def test_later_step_can_overrule_a_gap():
    judge = build_gap_judge() | (lambda item: item.model_copy(update={"verdict": "unsupported"}))
    assert not check_gap("No trial is mentioned.", PLANS, judge).passed


@pytest.mark.parametrize(
    ("score", "planned", "request_count"), [(0.0, {}, 0), (0.5, {}, 1), (0.0, {"question": "What?", "before": ""}, 1)]
)
def test_sentence_type_is_generated_unless_the_probe_reads_a_plain_fact(score, planned, request_count):
    judge = ScriptedJudge(lambda *_: NEUTRAL, support=0.0, caution_or_gap=score)
    assert judge.invoke({"claim": "Basic has a trial.", "sources": PLANS, **planned}).verdict == "unsupported"
    assert [prompt for prompt, _ in judge.requests] == [SENTENCE_TYPE_PROMPT] * request_count


def test_sum_passes_although_the_nli_model_rejects_its_masked_form():
    def score_pair(premise, _):
        return (0.95, 0.03) if "=" in premise else CONTRADICTS

    judge = ScriptedJudge(score_pair, support=0.0, replies={EXPRESSION_PROMPT: "10 + 27"})
    assert judge.invoke({"claim": "The plans cost $37 together.", "sources": PLANS}).verdict == "supported"


@pytest.mark.parametrize("titles", [("", ""), ("Basic\n", "Pro\n")])
@pytest.mark.parametrize(("are_peers", "verdict"), [("Yes", "unsupported"), ("No", "supported")])
def test_fact_from_a_source_on_another_thing_of_the_same_kind_fails(titles, are_peers, verdict):
    def score_pair(premise, hypothesis):
        return ENTAILS if "backups" in premise and "Basic" not in hypothesis else NEUTRAL

    sources = [title + text for title, text in zip(titles, PLANS, strict=True)]
    case = {"claim": "Backups are included.", "sources": sources, "before": "The Basic plan costs $10 a month."}
    assert ScriptedJudge(score_pair, replies={PEERS_PROMPT: are_peers}).invoke(case).verdict == verdict


@pytest.mark.parametrize(
    "source",
    [
        "\n\n".join(PLANS),
        "Plans\n\n" + "\n\n".join(PLANS),
        f"# Plans\n\n## Basic\n\n{PLANS[0]}\n\n## Pro\n\n{PLANS[1]}",
        f"## Basic\r\n{PLANS[0]}\r\n## Pro\r\n{PLANS[1]}",
    ],
)
@pytest.mark.parametrize(("are_peers", "verdict"), [("Yes", "unsupported"), ("No", "supported")])
def test_section_on_a_peer_subject_does_not_support_a_pronoun(source, are_peers, verdict):
    def score_pair(premise, hypothesis):
        return ENTAILS if "backups" in premise and "Basic" not in hypothesis else NEUTRAL

    case = {"claim": "It includes backups.", "sources": [source], "before": "The Basic plan costs $10 a month."}
    assert ScriptedJudge(score_pair, replies={PEERS_PROMPT: are_peers}).invoke(case).verdict == verdict


def test_score_of_several_rows_is_that_of_the_lowest_row():
    entailed, neutral = [5.0, -5.0], [-5.0, -5.0]
    assert calibration.compute_score("nli", [entailed, neutral]) == calibration.compute_score("nli", neutral) < 0


def test_expression_prompt_shows_only_the_figures_of_a_long_source():
    source = " ".join([PLANS[0], *(f"Each plan has the feature {letter * 9}." for letter in ascii_lowercase), PLANS[1]])
    judge = ScriptedJudge(score_equation, support=0.0, replies={EXPRESSION_PROMPT: "10 + 27"})
    assert judge.invoke({"claim": "The plans cost $37 together.", "sources": [source]}).verdict == "supported"
    assert "mmm" not in judge.requests[0][1]


def test_code_fence_is_never_the_only_quote():
    case = {"claim": "Run this:", "sources": ["To set it up, run:\n\n```\nmake setup.\n```"]}
    assert ScriptedJudge(lambda *_: ENTAILS).invoke(case).sources


def test_mutating_an_unconfirmed_judgement_does_not_change_later_ones():
    judge, case = YesNoJudge(None), {"claim": "Yes.", "sources": [ANN], "query": "Does Ann sell honey?"}
    judge.invoke(case).verdict = "supported"
    assert judge.invoke(case).verdict == "unsupported"
