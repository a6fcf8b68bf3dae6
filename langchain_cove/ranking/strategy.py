"""The options that determine which calls are scheduled."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from langchain_cove.runtime.errors import InputError

MAX_WINDOW = 200
Orderings = Literal["balanced", "random"]


def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value <= maximum:
        allowed = f"from {minimum} to {maximum}" if maximum < math.inf else f"of at least {minimum}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}")


@dataclass(frozen=True)
class Strategy:
    """The validated sampling options of `PermutationSelfConsistency`."""

    max_samples: int = 16
    orderings: Orderings = "balanced"
    window: int = 20
    top_k: int | None = None

    def __post_init__(self) -> None:
        check_count("max_samples", self.max_samples)
        check_count("window", self.window, 2, MAX_WINDOW)
        if self.top_k is not None:
            check_count("top_k", self.top_k)
        if self.orderings not in get_args(Orderings):
            raise InputError(f"orderings must be 'balanced' or 'random', not {self.orderings!r}")
