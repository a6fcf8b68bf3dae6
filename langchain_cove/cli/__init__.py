"""The `cove` commands. Each imports its implementation when it runs, so that `--help` loads no LangChain."""

from pkgutil import resolve_name
from typing import Any

import click

from langchain_cove.cli import options
from langchain_cove.cli.terminal import CommandGroup

_DESCRIPTIONS = {
    "ask": "Draft an answer, verify it, and show the verdicts and the answer.",
    "check": "Verify existing text, and exit with 0 only if it passes. FILE may be - for standard input.",
    "rank": """Rank the lines of a file, or the rows of CSV or JSON Lines, and print them in the same format.

        FILE may be - for standard input.""",
    "batch": """Verify many queries or drafts. Run it again to resume, and to retry the rows that failed.

        FILE is JSON Lines or CSV, or - for standard input. It has a column query, draft or both, or their aliases, such
        as question and answer, and may have one of sources, such as contexts. All columns are copied to the output.""",
    "report": """Write an HTML report on the output of batch: outcomes, kinds of failure, worst groups and answers.

        With two files, RESULTS is the earlier run and OTHER the later one, and the report shows what got worse.""",
    "eval": """Score a configuration on your own labelled answers: precision, recall, F1, the cost and the worst misses.

        FILE is as for batch, with a column label (supported or unsupported), or wrong_spans (a list of the answer's
        wrong substrings, or of [start, end]).""",
    "serve": "Serve an OpenAI-compatible API at /v1, the LangServe routes /cove and /rank, and a page at /.",
    "mcp": """Serve the MCP tools verify_text, ask_documents and rank_items on standard input and output.

        ask_documents needs --context, --evidence or --web.""",
}


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="langchain-cove")
def main() -> None:
    """Verify what a language model says, and rank lists without position bias.

    Exit status: 0 done, 1 the text did not pass `check`, 2 bad usage or input, 3 incomplete or failed run.
    """


def _add_command(name: str, params: list[click.Parameter], implementation: str) -> None:
    """Add the command `name`. `implementation` is a function of this package, as "module:function"."""

    @main.command(name, params=params, help=_DESCRIPTIONS[name])
    def run_command(**flags: Any) -> Any:
        return resolve_name(f"{__name__}.{implementation}")(**flags)


_add_command("ask", options.ASK, "verify:run_ask")
_add_command("check", options.CHECK, "verify:run_check")
_add_command("rank", options.RANK, "rank:run_ranking")
_add_command("batch", options.BATCH, "batch:run_batch")
_add_command("report", options.REPORT, "report:run_report")
_add_command("eval", options.EVAL, "batch:run_evaluation")
_add_command("serve", options.SERVE, "serve:run_server")
_add_command("mcp", options.MCP, "mcp:run_mcp_server")
