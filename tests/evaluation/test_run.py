import json

import numpy as np
import pytest
from click.testing import CliRunner
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from pydantic import create_model

from langchain_cove import ChainOfVerification, Evaluation, InputError, Judgement, aevaluate, evaluate
from langchain_cove.cli import main
from langchain_cove.testing import FunctionChatModel
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.oracle import Oracle

LIMA, CUSCO, PARIS = "The capital of Peru is Lima.", "The capital of Peru is Cusco.", "The capital of France is Paris."
ROWS = [
    {"id": id, "query": "Capitals?", "answer": answer, "contexts": [LIMA], "wrong_spans": wrong}
    for id, answer, wrong in [
        ("caught", f"{CUSCO} Enjoy!", ["Cusco"]),
        ("half", f"{CUSCO} Flights are free.", ["Cusco", "free"]),
        ("missed", f"{LIMA} Hotels are free.", ["Hotels are free"]),
        ("missed less", "Taxis are free.", ["free"]),
        ("alarm", PARIS, []),
        ("kept", LIMA, []),
    ]
]


def get_confusion_counts(accuracy):
    return accuracy.caught, accuracy.missed, accuracy.false_alarms, accuracy.kept


@pytest.fixture
def llm():
    return Oracle().build_model()


@pytest.fixture
def chain(llm):
    return ChainOfVerification(llm, edit="none")


def test_evaluate_reports_metrics_usage_and_misses(chain, llm):
    evaluation = evaluate(chain, ROWS)
    assert (get_confusion_counts(evaluation.answers), get_confusion_counts(evaluation.sentences)) == (
        (2, 2, 1, 1),
        (2, 3, 1, 3),
    )
    answers = evaluation.answers
    assert (answers.precision.value, answers.recall.value, answers.f1.value) == (2 / 3, 1 / 2, 4 / 7)
    assert (evaluation.usage.calls, evaluation.threshold, evaluation.errors) == (len(llm.calls), None, [])
    assert [(miss.id, miss.kind, miss.texts) for miss in evaluation.misses] == [
        ("missed", "missed", ["Hotels are free"]),
        ("missed less", "missed", ["free"]),
        ("half", "partly_missed", ["free"]),
        ("alarm", "false_alarm", [PARIS]),
    ]
    assert Evaluation.model_validate_json(evaluation.model_dump_json()) == evaluation


async def test_file_and_dicts_give_the_same_metrics_inside_an_event_loop(chain, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    objects = [row | {"contexts": [Document(LIMA)], "wrong_spans": np.array(row["wrong_spans"])} for row in ROWS]
    assert await aevaluate(chain, tmp_path / "rows.jsonl") == evaluate(chain, objects)


def test_answer_level_labels_give_no_sentence_metrics(chain):
    rows = [row | {"wrong_spans": None, "hallucinated": bool(row["wrong_spans"])} for row in ROWS]
    evaluation = evaluate(chain, rows)
    assert (get_confusion_counts(evaluation.answers), evaluation.sentences) == ((2, 2, 1, 1), None)
    assert evaluation.misses[0].texts == [f"{LIMA} Hotels are free."]


def test_corrected_label_makes_no_model_call(chain, llm, tmp_path):
    first = evaluate(chain, ROWS, output=tmp_path / "out")
    llm.calls.clear()
    relabelled = [row | {"wrong_spans": ["Paris"], "note": "oops"} if row["id"] == "alarm" else row for row in ROWS]
    second = evaluate(chain, relabelled, output=tmp_path / "out")
    assert (get_confusion_counts(second.answers), second.usage, llm.calls) == ((3, 2, 0, 1), first.usage, [])


def test_invalid_rows_raise_before_any_model_call(chain, llm):
    rows = [*ROWS, {"id": "x", "answer": LIMA}, {"question": "Hi", "label": "pass"}]
    with pytest.raises(InputError, match=r"row 'x': it has no label.*\(2 rows are invalid\)"):
        evaluate(chain, rows)
    assert llm.calls == []


@pytest.mark.parametrize(("examples", "cause"), [("no/such.csv", "cannot read no/such.csv"), (["a"], "must be a dict")])
def test_unreadable_examples_raise_input_error(chain, examples, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(chain, examples)


def test_model_instead_of_a_chain_is_rejected(llm):
    with pytest.raises(InputError, match="takes a ChainOfVerification"):
        evaluate(llm, ROWS)


def test_schema_may_be_a_pydantic_class(chain):
    row = {"answer": json.dumps({"fact": CUSCO}), "schema": create_model("Fact", fact=str), "context": LIMA}
    assert get_confusion_counts(evaluate(chain, [row | {"label": "wrong"}]).answers) == (1, 0, 0, 0)


def test_output_with_only_failed_rows_is_reusable_by_another_setup(chain, tmp_path):
    broken = ChainOfVerification(FunctionChatModel(lambda messages: "Pardon?"))
    assert evaluate(broken, ROWS[:1], output=tmp_path / "out", setup="broken").errors
    assert not evaluate(chain, ROWS[:1], output=tmp_path / "out", setup="fixed").errors


def test_suggested_threshold_improves_f1(llm):
    def build_chain(threshold):
        def judge_case(case):
            confidence = int(case["claim"].rstrip(".").split()[-1]) / 100
            verdict = "supported" if confidence >= threshold else "refuted"
            return Judgement(verdict=verdict, confidence=confidence, sources=case["sources"])

        return ChainOfVerification(llm, judge=RunnableLambda(judge_case), edit="none")

    rows = [
        {"answer": f"The size of Peru is 99. The age of Peru is {number}.", "context": LIMA, "supported": number > 80}
        for number in [*range(40, 70, 3), *range(90, 99)]
    ]
    before = evaluate(build_chain(0.5), rows)
    assert (before.answers.missed, before.threshold.answers.f1.value) == (6, 1)
    assert [miss.confidence for miss in before.misses[:2]] == [0.67, 0.64]
    assert f"Threshold: {before.threshold.value}\n" in str(before)
    after = evaluate(build_chain(before.threshold.value), rows)
    assert after.answers.f1.value == 1 and "no better than the present one" in str(after)


def test_command_excludes_failed_rows_resumes_and_rejects_output_of_another_setup(tmp_path):
    def invoke_eval(*flags):
        command = ["eval", "-", "-o", str(tmp_path / "out"), "--model", "openai:a", "--base-url", model.url, *flags]
        return CliRunner().invoke(main, command, "\n".join(map(json.dumps, ROWS)))

    failing_text = "Flights"
    with LoopbackModel(
        lambda messages: Fault("status", 400) if failing_text in str(messages) else Oracle()(messages)
    ) as model:
        first = invoke_eval()
        assert first.exit_code == 3 and first.stdout.startswith("INCOMPLETE: the figures leave out 1 of 6 rows")
        assert "answers    3 of 5  0.50 (" in first.stdout
        failing_text, before = "nothing of the kind", model.requests
        second = invoke_eval("--misses", "1")
        assert (second.exit_code, model.requests - before) == (0, 1)
        assert "passed: 2, of which the worst 1\n  row 'missed'\n    Hotels are free\n\n" in second.stdout
        assert json.loads(invoke_eval("--json").stdout)["answers"]["f1"]["value"] == 4 / 7
        other = invoke_eval("--model", "openai:b")
        assert (
            other.exit_code == 2 and "results of another setup (model=openai:a, method=auto, edit=none)" in other.stderr
        )
