"""Model loading, against a tiny random model and a fake hub on the loopback interface."""

import asyncio
import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tokenizers
import torch
import transformers
from click.testing import CliRunner

from langchain_cove import ChainOfVerification, EmbeddedChatModel, NLIJudge, SetupError
from langchain_cove.cli import main
from langchain_cove.local import loading
from langchain_cove.local.cross_encoder import CrossEncoder

COMMIT = "a" * 40


class RustPanic(BaseException):
    """Like pyo3's PanicException, it does not derive from Exception."""


@pytest.fixture(scope="module")
def sharded_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sharded")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4, eos_token_id=None, **sizes))
    model.save_pretrained(directory, max_shard_size=1000)
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip("abcd", range(4), strict=True)), unk_token="a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template="b").save_pretrained(directory)
    return directory


@pytest.fixture
def model_directory(sharded_model, tmp_path):
    """A copy of the model under a path that the loader has not cached."""
    return shutil.copytree(sharded_model, tmp_path / "model")


@pytest.fixture
def hub_url(sharded_model):
    files = {path.name: path.read_bytes() for path in sharded_model.iterdir()}
    etags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
    tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": etags[name]} for name in files]
    info = {"id": "org/tiny", "sha": COMMIT, "siblings": [{"rfilename": n, "size": len(files[n])} for n in files]}

    class HubHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            name = path.rpartition("/")[2]
            if path.startswith("/api/") and name != "additional_chat_templates":
                body = json.dumps(tree if "/tree/" in path else info).encode()
            else:
                body = files.get(name, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header(*(("ETag", etags.get(name, "")) if body else ("X-Error-Code", "EntryNotFound")))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.timeout(300)
def test_first_load_survives_huge_timeouts_and_shows_one_progress_bar_and_the_second_works_offline(hub_url, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub_url, "HF_HOME": str(tmp_path), "TQDM_POSITION": "-1"}  # bars without a TTY
    environment |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")

    def load_in_subprocess(**variables):
        script = "from langchain_cove import EmbeddedChatModel; EmbeddedChatModel(model='org/tiny').load()"
        command = [sys.executable, "-c", script]
        process = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return [line for line in process.stderr.replace("\x1b[A", "").splitlines() if line.strip()]

    loading_line, download_line, *progress = load_in_subprocess()
    assert loading_line == "Loading org/tiny"
    assert download_line.startswith("Downloading org/tiny (") and "kB) to " in download_line
    assert progress and all(line.startswith("Download") for line in progress), progress
    assert load_in_subprocess(HF_HUB_OFFLINE="1") == ["Loading org/tiny"]


@pytest.mark.parametrize(
    "load_model",
    [
        lambda name: EmbeddedChatModel(model=name).load(),
        lambda name: NLIJudge(name).load(),
        lambda name: CrossEncoder(name).score_relevance("query", ["text"]),
    ],
)
@pytest.mark.parametrize(
    "error",
    [OverflowError("timeout\nis too large"), MemoryError(), OSError(errno.ENOSPC, "No space"), RustPanic("index")],
)
def test_any_load_error_is_a_one_line_setup_error_with_its_cause(monkeypatch, model_directory, load_model, error):
    def raise_error(name):
        raise error

    monkeypatch.setattr(loading, "download_weights", raise_error)
    with pytest.raises(SetupError) as raised:
        load_model(str(model_directory))
    assert raised.value.__cause__ is error
    assert type(error).__name__ in str(raised.value) and "\n" not in str(raised.value)


def test_truncated_weights_are_a_setup_error_in_a_chain_and_one_line_in_the_cli(model_directory):
    shard = next(model_directory.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:20])
    with pytest.raises(SetupError, match="SafetensorError"):
        ChainOfVerification(f"local:{model_directory}", context="A source.").invoke("Hi")
    result = CliRunner().invoke(main, ["ask", "--model", f"local:{model_directory}", "--method", "factored", "Hi"])
    (message,) = [line for line in result.stderr.splitlines() if not line.startswith("Loading")]
    assert result.exit_code == 2 and message.startswith("Error: cannot load") and "SafetensorError" in message


def test_directory_without_a_model_is_a_setup_error(tmp_path):
    with pytest.raises(SetupError, match="cannot load the Hugging Face model"):
        EmbeddedChatModel(model=str(tmp_path)).invoke("Hi")


def test_unavailable_device_is_a_setup_error(model_directory):
    with pytest.raises(SetupError, match="cannot use the device 'cuda:99'"):
        EmbeddedChatModel(model=str(model_directory), device="cuda:99").load()


async def test_concurrent_calls_share_one_load_that_is_logged_once_and_excluded_from_the_timeout(
    monkeypatch, model_directory, caplog
):
    monkeypatch.setattr(loading, "download_weights", lambda name: time.sleep(6))
    llm = EmbeddedChatModel(model=str(model_directory), max_new_tokens=1)
    chain = ChainOfVerification(llm, judge=lambda case: None, method="factor_revise", timeout=3)
    drafts = await asyncio.gather(*(chain.baseline.ainvoke("Hi") for _ in range(2)))
    assert len(drafts) == 2
    assert caplog.messages == [f"Loading {model_directory}"]


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "dtype"),
    [("cuda", True, torch.bfloat16), ("cuda", False, torch.float16), ("mps", False, torch.float16)],
)
def test_gpu_uses_a_half_precision_type_that_it_supports_natively(monkeypatch, device, has_bfloat16, dtype):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation or has_bfloat16
    )
    assert loading.select_dtype(torch.device(device)) == dtype


@pytest.mark.parametrize(("capabilities", "dtype"), [({}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)])
def test_cpu_uses_half_precision_only_with_bfloat16_instructions(monkeypatch, capabilities, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert loading.select_dtype(torch.device("cpu")) == dtype


def test_failed_batch_raises_in_its_callers_and_does_not_affect_the_next():
    invert_numbers = loading.batch_calls(lambda numbers: [1 / number for number in numbers])
    with pytest.raises(ZeroDivisionError):
        invert_numbers([2, 0])
    assert invert_numbers([2, 4]) == [0.5, 0.25]
