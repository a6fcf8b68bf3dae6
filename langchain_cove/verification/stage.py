"""The constructor that the four stages and `LLMJudge` share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, Unpack

from langchain_core.runnables import Runnable
from typing_extensions import TypedDict

from langchain_cove.models import Model, load_model
from langchain_cove.profiles import get_profile
from langchain_cove.runtime.context import RunLimits
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.runnable import StreamingRunnable
from langchain_cove.verification.prompts import Prompt, resolve_prompts

In = TypeVar("In")
Out = TypeVar("Out")


class StageOptions(TypedDict, total=False):
    """Replacement prompts by name, and the fields of `RunLimits`."""

    prompts: Mapping[str, Prompt] | None
    max_concurrency: int
    max_calls: int | None
    timeout: float


class Stage(StreamingRunnable[In, Out]):
    """A Runnable with a model, that model's profile, and prompts. `prompt` replaces those in `main_prompts`."""

    main_prompts: Sequence[str]

    def __init__(
        self, llm: Model | str | None = None, prompt: Prompt | None = None, **options: Unpack[StageOptions]
    ) -> None:
        if unknown := sorted(options.keys() - StageOptions.__annotations__.keys()):
            raise InputError(f"there is no option {unknown[0]!r}")
        limits: dict[str, Any] = dict(options)
        overrides = {**(limits.pop("prompts", None) or {}), **{name: prompt for name in self.main_prompts if prompt}}
        self.profile = get_profile(llm)
        self.prompts = resolve_prompts({**self.profile.prompts, **overrides})
        super().__init__(RunLimits(**limits))
        self.llm = load_model(llm, timeout=self.bounds.timeout)

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [self.llm]
