"""The options that `VerificationMiddleware` and `VerifiedChatModel` share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_cove.agents.tool_checks import get_tool_definitions
from langchain_cove.runtime.errors import InputError
from langchain_cove.verification.result import VerificationResult

ResultCallback = Callable[[VerificationResult], object] | None


@dataclass(frozen=True)
class TurnOptions:
    """Validated options for one turn. `VerificationMiddleware` documents them."""

    check_tools: bool | Collection[str] = False
    max_retries: int | None = None
    exclude_tools: Collection[str] = ()
    on_result: ResultCallback = None

    def __post_init__(self) -> None:
        if not isinstance(self.check_tools, bool):
            _validate_tool_names("check_tools", self.check_tools)
        _validate_tool_names("exclude_tools", self.exclude_tools)
        if self.max_retries is not None and not (type(self.max_retries) is int and self.max_retries >= 0):
            raise InputError(f"max_retries must be an integer of 0 or more, not {self.max_retries!r}")

    def is_checked(self, tool_name: str) -> bool:
        return self.check_tools if isinstance(self.check_tools, bool) else tool_name in self.check_tools

    def describe_unknown_tools(self, tools: Sequence[Any]) -> str | None:
        """Return an error message if `check_tools` or `exclude_tools` names a tool that is not among `tools`."""
        names = {*self.exclude_tools, *(() if isinstance(self.check_tools, bool) else self.check_tools)}
        if not (names and tools and (unknown := names - (known := get_tool_definitions(tools).keys()))):
            return None
        return f"check_tools or exclude_tools names {min(unknown)!r}, but the tools are {', '.join(known)}"


def _validate_tool_names(option: str, names: object) -> None:
    if isinstance(names, str) or not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{option} takes a list of tool names, not {names!r:.100}")
