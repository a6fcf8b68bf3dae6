"""The input, result and error types of ranking."""

from collections.abc import Sequence
from typing import Any, Self

from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from pydantic import BaseModel, Field, ValidationError, field_validator

from langchain_cove.evidence.sources import Source
from langchain_cove.ranking.items import Item, get_item_text
from langchain_cove.runtime.errors import CoveError, InputError, ProviderUnavailable
from langchain_cove.runtime.stored import StoredModel
from langchain_cove.runtime.usage import Usage

MAX_ITEMS = 10_000
MAX_INSTRUCTION_CHARS = 20_000


class RankingError(CoveError):
    """No reply contained a ranking. The last failure is the `__cause__`.

    Attributes:
        ranking: The items in input order, with the usage and the error of each call.
        documents: The input documents in their original order, if a reranker raised the error.
    """

    documents: Sequence[Document] = ()

    def __init__(self, message: str, ranking: "Ranking | None" = None) -> None:
        super().__init__(message)
        self.ranking = ranking


class RankingStopped(RankingError, ProviderUnavailable):
    """The provider became unavailable. `ranking` holds the provisional order."""


class RankingInput(BaseModel, extra="forbid"):
    """The items to rank, the instruction that defines their order, and the sources to judge them by."""

    instruction: str = Field(max_length=MAX_INSTRUCTION_CHARS, description="The sort order, such as 'Oldest first'.")
    items: list[Item] = Field(max_length=MAX_ITEMS, description="Strings, documents, messages or dicts.")
    context: list[Item] | None = Field(default=None, description="Sources that the model reads before the items.")

    @field_validator("instruction")
    @classmethod
    def _reject_blank_instruction(cls, instruction: str) -> str:
        if not instruction.strip():
            raise ValueError("must describe the sort order, such as 'Oldest first'")
        return instruction

    @field_validator("items", mode="before")
    @classmethod
    def _reject_unordered_items(cls, items: Any) -> Any:
        if isinstance(items, set | frozenset):
            raise ValueError("a set has no order, so its items have no positions; pass a list")
        return items

    @field_validator("context", mode="before", json_schema_input_type=list[Item] | Item | None)
    @classmethod
    def _convert_context_to_list(cls, context: Any) -> Any:
        if context is None:
            return None
        documents = context if isinstance(context, list | tuple) else [context]
        return [entry.model_dump(exclude_defaults=True) if isinstance(entry, Source) else entry for entry in documents]

    @classmethod
    def from_input(cls, input: Any) -> Self:
        """Validate `input`, or raise an `InputError` that names the cause."""
        try:
            return cls.model_validate(input)
        except ValidationError as error:
            detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            noun = "context entry" if detail["loc"][:1] == ("context",) else "item"
            match detail["loc"]:
                case (name,) if detail["type"] == "extra_forbidden":
                    cause = f"unknown field {name!r}: the fields are {', '.join(cls.model_fields)}"
                case (_, position, _, *field_path):
                    cause = f"{noun} {position}: {' '.join([*map(str, field_path), detail['msg']])}"
                case (_, position):
                    type_name = type(detail["input"]).__name__
                    cause = f"{noun} {position} must be a string, a Document, a message or a dict, not {type_name}"
                case (name, *_):
                    cause = f"{name}: {detail['msg'].removeprefix('Value error, ')}"
                case _:
                    cause = f"expected a dict of 'instruction' and 'items', not {type(input).__name__}"
            raise InputError(f"cannot rank this input: {cause}") from None


class Ranking(StoredModel):
    """The consensus of several replies. Each stream chunk replaces the previous one, so `+` returns the newer.

    Earlier chunks of a stream are estimates, and are not `complete`. A ranking can be stored as JSON or pickled. Unless
    a custom aggregator is used, no two neighbours in `order` contradict all the votes that compared them.

    Attributes:
        items: The input items, best first.
        complete: False if a block got under 75% of its planned votes, sampling stopped early, or no reply ranked an
            item within `top_k`.
        order: The 0-based input positions of `items`. Every input occurs once.
        ties: Groups of input positions that the votes do not separate, such as equal items, an even split or a cycle.
            Each is a consecutive run of `order`. In a list longer than `window`, only pairs that were shown in both
            prompt orders count, so a single tie can go unreported while no reply contradicts another.
        shortened: The positions of the items that were truncated in the prompt.
        relevance: For each position, the fraction of votes that called the item relevant. Only a reranker's chain sets
            it.
        agreement: Kendall's tau between the votes and `order`, or 0 if that is negative. A single vote always gives 1.
        samples: Each vote, as input positions.
        shown: The prompt order of each of `samples`.
        optimal: Whether `order` is a proven Kemeny optimum of `samples`. Never true for a list longer than `window`.
        errors: One message per failed, unparsable or truncated call, even if it was replaced, and then any unranked
            items.
        context: The input's context as a list, or None.
        usage: Model calls and tokens.
    """

    items: list[Item] = Field(description="The inputs themselves, best first.")
    order: list[int] = Field(description="Their 0-based input positions: every input once.")
    ties: list[list[int]] = Field(default=[], description="Groups of input positions that the votes do not separate.")
    shortened: list[int] = Field(default=[], description="The positions of the items truncated in the prompt.")
    relevance: list[float | None] = Field(default=[], description="Each input's share of relevant votes, if requested.")
    agreement: float = Field(ge=0, le=1, description="Kendall's tau between the votes and `order`, or 0 if below.")
    samples: list[list[int]] = Field(description="Each reply that is a vote, as input positions.")
    shown: list[list[int]] = Field(default=[], description="The prompt order of each of `samples`.")
    optimal: bool = Field(description="Whether `order` is a proven Kemeny optimum of `samples`.")
    complete: bool = Field(description="False if failed calls were not replaced, or an item was never ranked.")
    errors: list[str] = Field(default=[], description="One message per failed call, then any unranked items.")
    context: list[Item] | None = Field(default=None, description="The input's context.")
    usage: Usage = Usage()

    def __add__(self, newer: Self) -> Self:
        return newer

    def to_verification_input(self) -> dict[str, Any]:
        """Return the first item as `draft`, with the `context`. `ChainOfVerification` calls this on a piped ranking.

        There is no `query`: the instruction describes an order, and is not a question that the draft must answer.

        To have the draft judged as a whole, add a `query` to the returned dict.

        Raises:
            InputError: If there are no items, or the first has no text.
        """
        if not self.items:
            raise InputError("the ranking has no items, so there is no draft to verify")
        first = self.items[0]
        text = first.text if isinstance(first, AIMessage) else getattr(first, "page_content", get_item_text(first))
        if not text.strip():
            raise InputError(f"the ranking's first item, at input position {self.order[0]}, has no text to verify")
        return {"draft": first if isinstance(first, AIMessage) else text, "context": self.context}

    def _repr_html_(self) -> str:
        from langchain_cove.display import wrap_standalone
        from langchain_cove.display.ranking import render_ranking

        return wrap_standalone(render_ranking(self))
