"""The arguments and options of each command, in the order that `--help` lists them."""

from pathlib import Path

from click import Argument, Choice, File, FloatRange, IntRange, Option, Parameter
from click import Path as PathType

_MODEL = [
    Option(
        ["--model"],
        envvar="COVE_MODEL",
        metavar="PROVIDER:NAME",
        help="Such as openai:gpt-5.5 or local:ORG/NAME; or set COVE_MODEL.  [default: the embedded model]",
    ),
    Option(["--base-url"], metavar="URL", help="An OpenAI-compatible server, such as Ollama."),
    Option(["--device"], metavar="NAME", help="For the embedded models, such as cpu or cuda:1.  [default: any GPU]"),
]
_METHODS = Choice(["auto", "quoted", "joint", "two_step", "factored", "factor_revise"])
_VERIFIER = [
    *_MODEL,
    Option(["--context"], metavar="PATH", multiple=True, help="Check against this file or directory. May be repeated."),
    Option(["--evidence"], metavar="DIR", help="Check against a directory of documents, which is searched."),
    Option(["--web"], is_flag=True, help="Check against DuckDuckGo, which is sent the questions."),
    Option(["--cited-pages"], is_flag=True, help="Fetch each cited URL, and check its sentence against that page."),
    Option(["--method"], type=_METHODS, default="auto", show_default=True),
    Option(
        ["--threshold"],
        type=FloatRange(0, 1, min_open=True, max_open=True),
        help="The minimum confidence that the embedded judge passes. eval suggests a value.",
    ),
]
_EDIT_MODES = Choice(["correct", "remove", "none"])
_EDIT_HELP = "What to do with a sentence that fails. none gives only verdicts, in fewer calls."
_EDITING = [
    Option(["--edit"], type=_EDIT_MODES, default="correct", show_default=True, help=_EDIT_HELP),
    Option(["--cite"], is_flag=True, help="Mark each kept sentence with [n], the number of its source."),
]
_JSON = Option(["--json", "as_json"], is_flag=True, help="Print the result's fields as JSON.")
_ANSWER_ONLY = Option(["--answer-only"], is_flag=True, help="Print only the verified text, each part once it is final.")
_CONCURRENCY = Option(["--max-concurrency"], type=IntRange(1), metavar="N", help="The maximum concurrent model calls.")
_COLUMN = Option(
    ["--column", "column_options"],
    multiple=True,
    metavar="FIELD=NAME",
    help="The column for query, draft, context, chat_history or schema. With no NAME, none. May be repeated.",
)
_SINGLE_REQUEST = [*_VERIFIER, *_EDITING, _ANSWER_ONLY, _JSON]

ASK: list[Parameter] = [Argument(["query"]), *_SINGLE_REQUEST]
CHECK: list[Parameter] = [
    Argument(["file"], type=File("rb")),
    Option(["--query"], default="", help="The question that the text answers."),
    Option(["--schema"], type=File("rb"), metavar="FILE", help="A JSON Schema that a JSON answer must conform to."),
    *_SINGLE_REQUEST,
]
RANK: list[Parameter] = [
    Argument(["file"], type=File("rb")),
    Option(["--by", "instruction"], required=True, metavar="INSTRUCTION", help="The order, such as 'Oldest first'."),
    Option(["--column", "columns"], multiple=True, metavar="NAME", help="Show the model only this. May be repeated."),
    Option(["--format", "file_format"], type=Choice(["lines", "csv", "jsonl"]), help="By default, detected."),
    Option(["--top"], type=IntRange(1), metavar="K", help="Find and print only the first K, in fewer calls."),
    Option(["--samples"], type=IntRange(1), metavar="N", help="The maximum calls for 20 items.  [default: 16]"),
    Option(["--seed"], type=int, default=0, show_default=True, help="Seeds the permutations of the items."),
    *_MODEL,
    _JSON,
]
BATCH: list[Parameter] = [
    Argument(["file"], type=File("rb")),
    Option(["--output", "-o"], type=PathType(path_type=Path), required=True, help="A JSON Lines file."),
    _COLUMN,
    _CONCURRENCY,
    *_VERIFIER,
    *_EDITING,
    Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON."),
]
_RESULTS_PATH = PathType(exists=True, dir_okay=False, path_type=Path)
REPORT: list[Parameter] = [
    Argument(["results"], type=_RESULTS_PATH),
    Argument(["other"], type=_RESULTS_PATH, required=False),
    Option(["--group-by"], metavar="COLUMN", help="Rank the values of this input column, such as a topic."),
    Option(
        ["--examples", "example_count"],
        type=IntRange(0, 200),
        default=10,
        show_default=True,
        help="The number of answers in each list. 0 omits the lists.",
    ),
    Option(
        ["--output", "-o"],
        type=PathType(dir_okay=False, path_type=Path),
        default="report.html",
        show_default=True,
        help="The HTML file to write.",
    ),
]
EVAL: list[Parameter] = [
    Argument(["file"], type=File("rb")),
    Option(["--output", "-o"], type=PathType(path_type=Path), help="Save the results here, so that a run can resume."),
    Option(["--misses"], type=IntRange(0), default=5, show_default=True, help="How many of each kind to show."),
    _COLUMN,
    _CONCURRENCY,
    *_VERIFIER,
    Option(["--edit"], type=_EDIT_MODES, default="none", show_default=True, help=_EDIT_HELP),
    _JSON,
]
SERVE: list[Parameter] = [
    Option(["--host"], default="127.0.0.1", show_default=True, help="A non-loopback address needs an API key."),
    Option(["--port"], type=IntRange(0, 65535), default=8000, show_default=True, help="0 selects a free port."),
    Option(["--api-key"], envvar="COVE_API_KEY", metavar="KEY", help="What callers must send; or set COVE_API_KEY."),
    Option(["--max-runs"], type=IntRange(1), help="The maximum concurrent inputs.  [default: 128]"),
    Option(["--stream-answer"], is_flag=True, help="In /cove/stream, send each part of the answer once it is final."),
    Option(
        ["--check-tools"],
        is_flag=False,
        flag_value="*",
        multiple=True,
        metavar="[NAME]",
        help="In /v1, check the calls to this tool, or with no NAME to all tools. May be repeated.",
    ),
    _CONCURRENCY,
    *_VERIFIER,
    *_EDITING,
]
# With --cited-pages, a caller's text would choose the URLs that the server fetches.
MCP: list[Parameter] = [_CONCURRENCY, *(option for option in _VERIFIER if option.name != "cited_pages")]
