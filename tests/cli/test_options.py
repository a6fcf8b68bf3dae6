import pytest
from click.testing import CliRunner

from langchain_cove import EmbeddedChatModel, EmbeddedJudge, SetupError
from langchain_cove.cli import main


def test_device_is_passed_to_both_embedded_models(monkeypatch):
    devices = []

    def abort_loading(judge):
        devices.append(judge.device)
        raise SetupError("loading aborted")

    monkeypatch.setattr(EmbeddedChatModel, "load", lambda model: devices.append(model.device))
    monkeypatch.setattr(EmbeddedJudge, "load", abort_loading)
    CliRunner().invoke(main, ["ask", "Hi", "--web", "--device", "cuda:1"], env={"COVE_MODEL": None})
    assert devices == ["cuda:1", "cuda:1"]


def test_threshold_is_passed_to_the_embedded_judge_for_segments_and_claims(monkeypatch):
    def abort_loading(judge):
        raise SetupError(f"{judge.unit_threshold} and {judge.threshold}")

    monkeypatch.setattr(EmbeddedChatModel, "load", lambda model: None)
    monkeypatch.setattr(EmbeddedJudge, "load", abort_loading)
    assert (
        "0.3 and 0.3"
        in CliRunner().invoke(main, ["ask", "Hi", "--web", "--threshold", "0.3"], env={"COVE_MODEL": None}).stderr
    )


@pytest.mark.parametrize(("flag", "value"), [("--device", "cpu"), ("--threshold", "0.3")])
def test_embedded_model_flag_is_rejected_for_a_hosted_model(flag, value):
    result = CliRunner().invoke(
        main, ["ask", "Hi", flag, value, "--model", "openai:any", "--base-url", "http://127.0.0.1:9"]
    )
    assert result.exit_code == 2 and f"{flag} is for the embedded" in result.stderr
