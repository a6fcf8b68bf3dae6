"""The arguments of each tool, and their size limits. Field descriptions are written for the calling model."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from langchain_cove.ranking.result import MAX_INSTRUCTION_CHARS
from langchain_cove.runtime.errors import InputError
from langchain_cove.text_format import truncate_line

MAX_TEXT_CHARS = 100_000
MAX_QUESTION_CHARS = 20_000
MAX_NAME_CHARS = 2_000
MAX_LIST_LENGTH = 1_000
MAX_LIST_CHARS = 2_000_000
_MAX_LOCATION_CHARS = 80
_LIST_LIMIT = f"At most {MAX_LIST_CHARS:,} characters in total."


def _reject_blank_text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _validate_total_size(name: str, texts: Iterable[str]) -> None:
    if (char_count := sum(map(len, texts))) > MAX_LIST_CHARS:
        raise ValueError(f"{name}: {char_count:,} characters in total exceed the limit of {MAX_LIST_CHARS:,}")


_Text = Annotated[str, AfterValidator(_reject_blank_text)]


class Arguments(BaseModel, extra="forbid"):
    """The base class of tool arguments, which rejects an unknown one."""

    @classmethod
    def parse_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate `arguments`, or raise an `InputError` that names the invalid one without repeating its value.

        Null means that an argument is absent, because models often send it for an optional one.
        """
        try:
            return cls.model_validate({name: value for name, value in arguments.items() if value is not None})
        except ValidationError as error:
            detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            location = truncate_line(".".join(map(str, detail["loc"])), _MAX_LOCATION_CHARS)
            message = detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                message = f"unknown argument; the arguments are {', '.join(cls.model_fields)}"
            raise InputError(f"{location}: {message}".removeprefix(": ")) from None


class NamedSource(BaseModel, extra="forbid"):
    """A source with a name."""

    text: _Text = Field(description="The source's content.")
    name: str = Field(
        default="",
        max_length=MAX_NAME_CHARS,
        description="A label for the result. For a page that the text cites, its URL. It is never opened.",
    )


_Source = Annotated[
    NamedSource,
    BeforeValidator(
        lambda source: {"text": source} if isinstance(source, str) else source, json_schema_input_type=str | NamedSource
    ),
]
_SOURCES_DESCRIPTION = (
    "The content of the documents to check against, not their paths or URLs. A marker such as [2] in the text cites "
    f"the second source. {_LIST_LIMIT}"
)


class VerifyArguments(Arguments):
    """The arguments of `verify_text` on a server that has no documents."""

    text: _Text = Field(max_length=MAX_TEXT_CHARS, description="The text to verify: prose, Markdown or JSON.")
    sources: list[_Source] = Field(min_length=1, max_length=MAX_LIST_LENGTH, description=_SOURCES_DESCRIPTION)
    question: str = Field(
        default="",
        max_length=MAX_QUESTION_CHARS,
        description="The question that the text answers. With it, omissions and conflicting sources are found too.",
    )

    @model_validator(mode="after")
    def _validate_sources_size(self) -> Self:
        _validate_total_size("sources", (source.text for source in self.sources))
        return self


class VerifyWithDocumentsArguments(VerifyArguments):
    """The arguments of `verify_text` on a server that has documents."""

    sources: list[_Source] = Field(
        default=[],
        max_length=MAX_LIST_LENGTH,
        description=f"{_SOURCES_DESCRIPTION} Omit it to check against the server's documents.",
    )
    include_documents: bool = Field(
        default=False, description="With `sources`: whether the server's documents may support a claim too."
    )


class AskArguments(Arguments):
    """The arguments of `ask_documents`."""

    question: _Text = Field(
        max_length=MAX_QUESTION_CHARS, description="A standalone question. The server does not see your conversation."
    )


class RankArguments(Arguments):
    """The arguments of `rank_items`."""

    instruction: _Text = Field(
        max_length=MAX_INSTRUCTION_CHARS, description="The sort order, such as 'Most relevant to refunds first'."
    )
    items: list[str] = Field(min_length=2, max_length=MAX_LIST_LENGTH, description=f"The texts to rank. {_LIST_LIMIT}")
    context: str = Field(
        default="", max_length=MAX_LIST_CHARS, description="Reference text that the items are to be judged by."
    )
    top_k: int | None = Field(default=None, ge=1, description="Return only the first `top_k` items, which is cheaper.")

    @model_validator(mode="after")
    def _validate_items_size(self) -> Self:
        _validate_total_size("items", self.items)
        return self
