import sys
from unittest.mock import AsyncMock

from click.testing import CliRunner
from mcp import ClientSession, StdioServerParameters, stdio_client

from langchain_cove.cli import main
from tests.entry_points import VERIFIED, SortingOracle
from tests.fakes.loopback import Fault, LoopbackModel

# Writes to standard output while the model loads, as Python code and as a native library would.
NOISY_MAIN = """
import os
from langchain_cove.cli import builders, main
load_model = builders.load_model
def load_noisily(*args, **kwargs):
    print("loading")
    os.write(1, b"native\\n")
    return load_model(*args, **kwargs)
builders.load_model = load_noisily
main()
"""


async def test_serves_every_tool_on_stdio_with_only_protocol_on_stdout(tmp_path, pytestconfig):
    (tmp_path / "facts.md").write_text(VERIFIED)
    message_handler, log_path = AsyncMock(), tmp_path / ".stderr"
    with LoopbackModel(SortingOracle()) as model, log_path.open("w") as log:
        flags = ["--model", "openai:loopback", "--base-url", model.url, "--context", str(tmp_path)]
        command = StdioServerParameters(
            command=sys.executable, args=["-c", NOISY_MAIN, "mcp", *flags], cwd=pytestconfig.rootpath
        )
        async with (
            stdio_client(command, log) as streams,
            ClientSession(*streams, message_handler=message_handler) as client,
        ):
            await client.initialize()
            answer = (await client.call_tool("ask_documents", {"question": "Capitals?"})).structuredContent
            verdict = await client.call_tool("verify_text", {"text": "The capital of Peru is Cusco é."})
            ranking = await client.call_tool("rank_items", {"instruction": "Alphabetical", "items": ["b", "a"]})
            model.respond = lambda messages: Fault("status", 401, "Incorrect API key provided: hunter2")
            failure = await client.call_tool("ask_documents", {"question": "Capitals?"})
    assert (answer["status"], answer["answer"], answer["quotes"][0]["source"]) == ("verified", VERIFIED, "facts.md")
    assert verdict.structuredContent["claims"][0]["text"] == "The capital of Peru is Cusco é."
    assert [item["index"] for item in ranking.structuredContent["ranking"]] == [1, 0]
    assert failure.isError and "(key)" in failure.content[0].text and "hunter2" not in failure.content[0].text
    message_handler.assert_not_called()  # it receives each line that is not a protocol message
    assert {"loading", "native"} <= set(log_path.read_text().split()) and "Traceback" not in log_path.read_text()


def test_missing_extra_error_is_one_line_that_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("langchain_cove.mcp", "langchain_cove.cli.mcp"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mcp", None)
    result = CliRunner().invoke(main, ["mcp"])
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == "Error: mcp is not installed: install the extra langchain-cove[mcp]\n"


def test_cited_pages_flag_is_rejected():
    result = CliRunner().invoke(main, ["mcp", "--cited-pages"])
    assert result.exit_code == 2 and "--cited-pages" in result.stderr
