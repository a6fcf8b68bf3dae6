"""Every provider model that the package, README, docs, examples or notebooks name is current in its profiles."""

import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SEARCHED_PATTERNS = ["README.md", "docs/**/*.md", "examples/**/*", "notebooks/*.ipynb", "langchain_cove/**/*"]
TEXT_SUFFIXES = {".html", ".ipynb", ".js", ".json", ".jsonl", ".md", ".py", ".txt"}
PROVIDER_PACKAGES = {
    "anthropic": "langchain_anthropic",
    "azure_openai": "langchain_openai",
    "bedrock": "langchain_aws",
    "bedrock_converse": "langchain_aws",
    "google_genai": "langchain_google_genai",
    "openai": "langchain_openai",
}
FAMILY_PROVIDERS = {"claude": "anthropic", "gemini": "google_genai", "gpt": "openai"}
# Matches `provider:model`, or a model of a known family without a prefix. Placeholders such as NAME are upper case.
MODEL_NAME = re.compile(
    rf"\b(?:(?P<provider>{'|'.join(PROVIDER_PACKAGES)}):(?=[a-z])|(?=(?P<family>{'|'.join(FAMILY_PROVIDERS)})-[\w-]*\d))"
    r"(?P<model>[\w.:-]*\w)"
)
BASE_URL_OPTION = re.compile(r"base[-_]url", re.IGNORECASE)


def is_current(provider, model):
    profile = import_module(f"{PROVIDER_PACKAGES[provider]}.data._profiles")._PROFILES.get(model)
    return profile is not None and profile.get("status") != "deprecated"


def find_outdated_models(text):
    """Return the models in `text` that are deprecated or unknown.

    A line that sets a base URL may name any model of an OpenAI-compatible server, except one of a provider's families.
    """
    return [
        match["model"]
        for line in text.splitlines()
        for match in MODEL_NAME.finditer(line)
        if Path(match["model"]).suffix not in TEXT_SUFFIXES  # a file that is named after a model
        if match["model"].startswith(tuple(FAMILY_PROVIDERS)) or not BASE_URL_OPTION.search(line)
        if not is_current(match["provider"] or FAMILY_PROVIDERS[match["family"]], match["model"])
    ]


def test_no_named_model_is_deprecated_or_unknown():
    paths = [path for pattern in SEARCHED_PATTERNS for path in ROOT.glob(pattern) if path.suffix in TEXT_SUFFIXES]
    outdated = [
        f"{path.relative_to(ROOT)}: {model}"
        for path in paths
        for model in find_outdated_models(path.read_text("utf-8"))
    ]
    assert not outdated, "\n".join(outdated)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use `openai:gpt-4.1`.", ["gpt-4.1"]),
        ('ChatOpenAI(model="gpt-4o", base_url=url)', ["gpt-4o"]),
        ("Use anthropic:no-such-model.", ["no-such-model"]),
        ("--model openai:llama3.2 --base-url URL", []),
        ("--output gpt-4.1.jsonl", []),
        ("openai:NAME or anthropic:...", []),
    ],
)
def test_scan_finds_deprecated_and_unknown_models(text, expected):
    assert find_outdated_models(text) == expected
