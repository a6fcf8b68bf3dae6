import gc
import pickle
import threading

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableLambda

from langchain_cove import (
    Abstention,
    Baseline,
    ChainOfVerification,
    InputError,
    Judgement,
    LLMJudge,
    Plan,
    Revise,
    VerificationError,
    VerificationResult,
    Verify,
)
from langchain_cove.verification.context import SourcePool
from tests.fakes.oracle import DRAFT, LIST_QUERY, Oracle, get_stage, get_texts

EXPECTED_ANSWER = "The capital of France is Paris. The capital of Peru is Lima. Enjoy the trip!"
METHODS = ["joint", "two_step", "factored", "factor_revise"]


def get_called_stages(llm):
    return [get_stage(call) for call in llm.calls]


@pytest.mark.parametrize("method", METHODS)
def test_refuted_claim_is_corrected_and_correction_is_listed_in_claims(make_model, method):
    result = ChainOfVerification(make_model(), method=method).invoke("Capitals?")
    assert (str(result), result.draft, result.query, result.complete) == (EXPECTED_ANSWER, DRAFT, "Capitals?", True)
    assert [(claim.verdict, claim.span, claim.corrects) for claim in result.claims] == [
        ("supported", (0, 31), None),
        ("refuted", (32, 61), None),
        ("supported", None, (32, 61)),
    ]
    assert result.claims[1].question == "What is the capital of Peru?"
    assert result.claims[1].finding == "The capital of Peru is Lima."


def test_every_interface_returns_the_same_result(make_model, run_chain):
    chain = ChainOfVerification(make_model())
    assert run_chain(chain, "Capitals?") == chain.invoke("Capitals?")


def test_manually_piped_stages_return_same_result_as_chain(make_model, run_chain):
    llm = make_model()
    pipeline = Baseline(llm) | Plan(llm) | Verify(llm) | Revise(llm)
    assert run_chain(pipeline, LIST_QUERY) == ChainOfVerification(llm).invoke(LIST_QUERY)


@pytest.mark.parametrize(
    ("method", "expected_stages"),
    [
        ("joint", ["joint", "review"]),
        ("two_step", ["plan", "review", "verify_together"]),
        ("factored", ["plan", "review", "verify", "verify"]),
        ("factor_revise", ["judge", "judge", "plan", "verify", "verify"]),
    ],
)
def test_method_makes_expected_calls_and_skips_revision_of_supported_draft(make_model, method, expected_stages):
    llm, draft = make_model(), "The capital of France is Paris.  The capital of Peru is Lima.\n"
    result = ChainOfVerification(llm, method=method).invoke({"draft": draft})
    assert (result.answer, sorted(get_called_stages(llm)), result.usage.calls) == (
        draft,
        expected_stages,
        len(expected_stages),
    )


@pytest.mark.parametrize("method", METHODS[1:])
def test_verify_prompts_exclude_the_draft(make_model, method):
    llm = make_model()
    ChainOfVerification(llm, method=method).invoke("Capitals?")
    verify_prompts = [" ".join(get_texts(call)) for call in llm.calls if get_stage(call).startswith("verify")]
    assert verify_prompts and not any("Cusco" in prompt for prompt in verify_prompts)


def test_duplicate_question_is_sent_once(make_model):
    llm = make_model("The capital of Peru is Lima. The capital of Peru is Cusco.")
    ChainOfVerification(llm).invoke("Peru?")
    assert get_called_stages(llm).count("verify") == 1


@pytest.mark.parametrize("is_manual_pipeline", [False, True])
@pytest.mark.parametrize("method", ["factored", "factor_revise"])
def test_first_sentences_are_verified_while_draft_is_streaming(make_model, method, is_manual_pipeline):
    verify_called = threading.Event()

    def stream_draft(_):
        yield "The capital of France is Paris. " * 6 + "The capital "
        assert verify_called.wait(10)
        yield "of Peru is Lima."

    llm = make_model(baseline=stream_draft, verify=lambda _: verify_called.set())
    if is_manual_pipeline:
        chunks = list((Baseline(llm) | Plan(llm, method=method) | Verify(llm) | Revise(llm)).stream("Capitals?"))
        assert chunks[-1].complete
    else:
        assert ChainOfVerification(llm, method=method).invoke("Capitals?").complete


def test_stream_yields_draft_then_claims_then_answer(make_model):
    chunks = list(ChainOfVerification(make_model()).stream("Capitals?"))
    assert sum(bool(chunk.draft) for chunk in chunks) > 5
    assert [len(chunk.claims) for chunk in chunks if chunk.claims] == [1, 1, 1]
    assert [chunk.answer for chunk in chunks] == [""] * (len(chunks) - 1) + [EXPECTED_ANSWER]
    assert not any(chunk.complete for chunk in chunks[:-1])


def test_keep_option_retains_unsupported_claims(make_model):
    draft = "The motto of Peru is Onward."
    assert ChainOfVerification(make_model(draft)).invoke("?").answer == "I could not verify an answer to this."
    assert ChainOfVerification(make_model(draft), keep=["unsupported"]).invoke("?").answer == draft


def test_code_and_conversational_text_are_skipped_and_unchanged(make_model):
    draft = "Here you go!\n\n```python\n# The capital of Peru is Cusco.\nprint(1)\n```\n\nI hope you like it."
    result = ChainOfVerification(make_model(draft)).invoke("Write code")
    assert (result.answer, result.claims, result.complete) == (draft, [], True)
    assert [skipped.reason for skipped in result.skipped] == ["no_claim", "code", "no_claim"]


def test_result_and_error_round_trip_through_json_and_pickle(make_model):
    result = ChainOfVerification(make_model()).invoke({"draft": DRAFT, "context": ["The capital of Peru is Lima."]})
    assert VerificationResult.model_validate_json(result.model_dump_json()) == result
    assert pickle.loads(pickle.dumps(VerificationError("why", result))).result == result


def test_chain_with_model_name_is_picklable(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    unpickled = pickle.loads(pickle.dumps(ChainOfVerification("openai:gpt-5.5", timeout=7).as_text()))
    assert unpickled.chain.plan.llm.bound.request_timeout == 7


def test_usage_is_aggregated_by_stage(make_model):
    llm = make_model()
    usage = ChainOfVerification(llm).invoke("Capitals?").usage
    assert {stage: stage_usage.calls for stage, stage_usage in usage.stages.items()} == {
        "baseline": 1,
        "plan": 3,
        "verify": 6,
    }
    assert usage.calls == len(llm.calls)
    assert usage.input_tokens == sum(len(text.split()) for call in llm.calls for text in get_texts(call))
    assert usage.stages["baseline"].output_tokens == len(DRAFT.split())


def test_each_stage_accepts_a_separate_model(make_model):
    drafter, planner, verifier, judge = make_model(), make_model(), make_model(), make_model()
    chain = ChainOfVerification(drafter, plan_llm=planner, verify_llm=verifier, judge=LLMJudge(judge))
    result = chain.invoke("Capitals?")
    stages_by_model = [set(get_called_stages(llm)) for llm in (drafter, planner, verifier, judge)]
    assert (stages_by_model, result.answer, result.usage.calls) == (
        [{"baseline", "correct"}, {"plan"}, {"verify"}, {"judge"}],
        EXPECTED_ANSWER,
        10,
    )


def test_prompts_can_be_overridden(make_model):
    llm = make_model()
    Baseline(llm, prompt="Be brief: {query}").invoke("Capitals?")
    assert get_texts(llm.calls[0]) == ["Be brief: Capitals?"]
    with pytest.raises(InputError, match="can use conversation, draft, task, but not topic"):
        ChainOfVerification(llm, prompts={"plan": "{topic}"})
    with pytest.raises(InputError, match="no prompt named 'plot'"):
        ChainOfVerification(llm, prompts={"plot": "{sentence}"})
    with pytest.raises(InputError, match=r"the baseline prompt needs \{context\}"):
        Baseline(llm, prompt="Be brief: {query}", context="Lima.").invoke("Capitals?")


def test_plain_function_can_be_used_as_judge(make_model):
    chain = ChainOfVerification(make_model(), judge=lambda case: Judgement(verdict="unsupported"))
    assert chain.invoke("Capitals?").answer == "Enjoy the trip!"


def test_callbacks_tags_and_metadata_propagate_to_every_call(make_model):
    recorded_calls = []

    class RecordingHandler(BaseCallbackHandler):
        def on_chat_model_start(self, *args, tags, metadata, **kwargs):
            recorded_calls.append(("mine" in tags, metadata["user"]))

    llm = make_model()
    ChainOfVerification(llm).invoke("?", {"callbacks": [RecordingHandler()], "tags": ["mine"], "metadata": {"user": 7}})
    assert recorded_calls == [(True, 7)] * len(llm.calls)


async def test_astream_events_reports_all_four_stages(make_model):
    events = [event async for event in ChainOfVerification(make_model()).astream_events("?")]
    ended_names = [event["name"] for event in events if event["event"] == "on_chain_end"]
    assert ended_names == ["Baseline", "Plan", "Verify", "Revise", "ChainOfVerification"]


def test_second_run_is_served_from_llm_cache():
    llm = Oracle().build_model(cache=InMemoryCache())
    first_result = ChainOfVerification(llm).invoke("Capitals?")
    llm.calls.clear()
    assert (ChainOfVerification(llm).invoke("Capitals?").claims, llm.calls) == (first_result.claims, [])


def test_with_retry_and_with_fallbacks_recover_from_errors(make_model):
    failures = iter([True, True])

    def fail_first_two_calls(_):
        if next(failures, False):
            raise ConnectionError

    assert (
        ChainOfVerification(make_model(baseline=fail_first_two_calls))
        .with_retry(wait_exponential_jitter=False)
        .invoke("?")
        .answer
        == EXPECTED_ANSWER
    )
    failing_llm = make_model(baseline=ConnectionError())
    assert (
        ChainOfVerification(failing_llm).with_fallbacks([ChainOfVerification(make_model())]).invoke("?").answer
        == EXPECTED_ANSWER
    )
    assert ChainOfVerification(failing_llm.with_fallbacks([make_model()])).invoke("?").answer == EXPECTED_ANSWER


def test_configurable_alternatives_selects_the_model(make_model):
    llm = make_model().configurable_alternatives(ConfigurableField(id="llm"), other=make_model("Hello!"))
    chain = ChainOfVerification(llm)
    assert [spec.id for spec in chain.config_specs] == ["llm"]
    assert chain.invoke("?", {"configurable": {"llm": "other"}}).answer == "Hello!"


def test_chain_exposes_graph_and_json_schemas(make_model):
    chain = ChainOfVerification(make_model())
    assert [node.name for node in chain.get_graph().nodes.values()][1:5] == ["Baseline", "Plan", "Verify", "Revise"]
    assert "draft" in chain.get_input_jsonschema()["$defs"]["VerificationInput"]["properties"]
    assert {"answer", "claims", "complete", "usage"} <= chain.get_output_jsonschema()["properties"].keys()


def test_chain_composes_with_prompts_and_models(make_model, run_chain):
    prompt, llm = ChatPromptTemplate([("human", "About {topic}")]), make_model()
    cove = ChainOfVerification(llm)
    assert run_chain(prompt | cove.as_text(), {"topic": "capitals"}) == EXPECTED_ANSWER
    assert run_chain(prompt | llm | cove, {"topic": "capitals"}).answer == EXPECTED_ANSWER


def test_any_runnable_can_be_used_as_model(run_chain):
    assert run_chain(ChainOfVerification(RunnableLambda(Oracle())), "Capitals?").answer == EXPECTED_ANSWER


async def test_sync_invoke_works_inside_running_event_loop(make_model):
    assert ChainOfVerification(make_model()).invoke("Capitals?").answer == EXPECTED_ANSWER


def test_misordered_stages_raise_input_error(make_model):
    llm = make_model()
    with pytest.raises(InputError, match="Revise takes the output of Verify"):
        (Baseline(llm) | Plan(llm) | Revise(llm)).invoke("?")
    with pytest.raises(InputError, match="Verify takes the output of Plan"):
        (Baseline(llm) | Verify(llm)).invoke("?")
    with pytest.raises(InputError, match="Plan takes the output of Baseline"):
        Plan(llm).invoke("?")


@pytest.mark.parametrize("context", [None, ["The capital of France is Paris.", "The capital of Peru is Lima."]])
@pytest.mark.parametrize(
    ("edit", "answer"), [("none", DRAFT), ("remove", EXPECTED_ANSWER.replace("The capital of Peru is Lima. ", ""))]
)
def test_edit_option_controls_handling_of_failed_segment(make_model, edit, answer, context):
    llm = make_model()
    result = ChainOfVerification(llm, edit=edit).invoke({"draft": DRAFT, "context": context})
    assert (result.answer, [claim.verdict for claim in result.claims]) == (answer, ["supported", "refuted"])
    assert not any("fix" in get_texts(call)[-1].lower() for call in llm.calls)


def test_provided_sources_need_one_call_plus_one_for_corrections(make_model, run_chain):
    llm, context = make_model(), ["The capital of France is Paris.", "The capital of Peru is Lima."]
    result = run_chain(ChainOfVerification(llm), {"draft": DRAFT, "context": context})
    assert (result.answer, get_called_stages(llm)) == (EXPECTED_ANSWER, ["quoted", "quoted"])
    assert [(claim.question, claim.sources[0].quotes) for claim in result.claims[1:]] == [
        (None, ["capital of Peru is Lima"])
    ] * 2
    assert [(DRAFT[slice(*skipped.span)], skipped.reason) for skipped in result.skipped] == [
        ("Enjoy the trip!", "no_claim")
    ]
    first_prefix, second_prefix = ("".join(get_texts(call)).partition("<draft>")[0] for call in llm.calls)
    assert first_prefix == second_prefix and context[1] in first_prefix


def test_custom_judge_receives_earlier_sentences_of_same_section(make_model):
    earlier_by_claim = {}

    def judge_case(case):
        earlier_by_claim[case["claim"]] = case["earlier"]
        return Judgement(verdict="supported", sources=["is Lima"])

    draft = "# Chile\n\nIt is long.\n\n# Peru\n\nIt is big. It is high. It is dry."
    ChainOfVerification(make_model(), judge=judge_case).invoke({"draft": draft, "context": "It is Lima."})
    assert (earlier_by_claim["It is big."], earlier_by_claim["It is dry."]) == ([], ["It is big.", "It is high."])


def test_custom_judge_receives_every_segment_and_supported_segments_skip_planning(make_model):
    cases, llm = [], make_model()

    def judge_case(case):
        cases.append(case)
        return Judgement(verdict="supported", sources=["is Lima"], confidence=0.9)

    draft = "# Peru\n\nIt is big. **Lima** is its capital."
    result = ChainOfVerification(llm, judge=judge_case).invoke(
        {"query": "Q?", "draft": draft, "context": "It is Lima."}
    )
    assert {"claim": "**Lima** is its capital.", "sources": ["It is Lima."], "finding": None} | {
        "query": "Q?",
        "label": "Peru",
        "before": "It is big.",
        "earlier": ["It is big."],
    } in cases
    assert (len(cases), llm.calls) == (3, [])
    # `before` holds the preceding sentence and excludes headings.
    assert sorted(case["before"] for case in cases) == ["", "", "It is big."]
    assert (result.claims[2].confidence, result.claims[2].sources[0].quotes) == (0.9, ["is Lima"])


def test_judge_abstention_falls_back_to_llm(make_model):
    def raise_abstention(_):
        raise Abstention("too long")

    result = ChainOfVerification(make_model(), judge=raise_abstention).invoke(
        {"draft": DRAFT, "context": EXPECTED_ANSWER}
    )
    assert (result.answer, result.complete, len(result.skipped)) == (EXPECTED_ANSWER, True, 1)


@pytest.mark.parametrize(("sources", "verdict"), [(["Lima is big."], "supported"), ([], "unsupported")])
def test_llm_judge_treats_admits_gap_as_supported_only_with_sources(make_model, sources, verdict):
    judgement = LLMJudge(make_model(judge='{"admits_gap": ["No motto"]}')).invoke(
        {"claim": "No motto is given.", "sources": sources}
    )
    assert (judgement.verdict, judgement.sources) == (verdict, sources)


def test_compound_sentence_is_reported_as_atomic_claims_only(make_model):
    result = ChainOfVerification(make_model()).invoke(
        {"draft": "The capital of Peru is Lima, and its continent is South America."}
    )
    assert [claim.text for claim in result.claims] == [
        "The capital of Peru is Lima.",
        "The continent of Peru is South America.",
    ]


def test_factor_revise_plans_segments_in_small_batches_to_reduce_latency(make_model):
    llm = make_model()
    ChainOfVerification(llm).invoke({"draft": "Hello! " * 7})
    assert get_called_stages(llm) == ["plan"] * 3


@pytest.mark.parametrize("method", METHODS)
def test_unanswered_claim_is_unsupported_without_judge_call(make_model, method):
    llm = make_model(review='{"1": "supported"}', judge="supported")
    result = ChainOfVerification(llm, method=method).invoke({"draft": "The motto of Peru is Onward."})
    assert result.claims[0].verdict == "unsupported" and not {"review", "judge"} & set(get_called_stages(llm))


def test_review_prompt_numbers_claims_instead_of_segments(make_model):
    llm = make_model()
    ChainOfVerification(llm, method="joint").invoke({"draft": EXPECTED_ANSWER})
    assert f"<draft>\n{EXPECTED_ANSWER}\n</draft>\n1. Claim:" in get_texts(llm.calls[1])[-1]


@pytest.mark.parametrize("method", ["quoted", "factor_revise"])
async def test_sources_are_freed_after_run_without_garbage_collection(make_model, method):
    def get_live_source_ids():
        return {id(instance) for instance in gc.get_objects() if type(instance) is SourcePool}

    gc.disable()
    try:
        initial_ids = get_live_source_ids()
        await ChainOfVerification(make_model(), method=method).ainvoke({"draft": DRAFT, "context": EXPECTED_ANSWER})
        assert get_live_source_ids() <= initial_ids
    finally:
        gc.enable()
