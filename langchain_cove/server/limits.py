"""Limits on request size, and on the number of runs and file uploads in flight."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from langchain_cove.runtime.errors import InputError

MAX_BODY_BYTES = 4_000_000
MAX_UPLOAD_BYTES = 50_000_000
MAX_BATCH = 32
MAX_RUNS = 128
MAX_UPLOADS = 8
UPLOAD_PATH = "/page/read"


@dataclass
class ServerLimits:
    """The limits of `create_app`. Excess runs are rejected, whereas `ConcurrencyLimiter` would queue them."""

    max_body_bytes: int
    max_batch: int
    max_runs: int
    max_upload_bytes: int = MAX_UPLOAD_BYTES

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a positive integer, not {value!r}")
        self.max_batch = min(self.max_batch, self.max_runs)  # a larger batch would get status 429 on every retry
        self.run_count = self.upload_count = 0

    @contextmanager
    def reserve_runs(self, count: int) -> Iterator[None]:
        """Count `count` runs as in flight, or raise 429 if that would exceed `max_runs`."""
        if self.run_count + count > self.max_runs:
            raise HTTPException(429, f"the limit of {self.max_runs} runs in flight is reached", {"Retry-After": "5"})
        self.run_count += count
        try:
            yield
        finally:
            self.run_count -= count

    @contextmanager
    def reserve_upload(self) -> Iterator[None]:
        """Count one upload as in flight, or raise 429. This bounds memory, because an upload is buffered whole."""
        if self.upload_count >= MAX_UPLOADS:
            raise HTTPException(429, f"the limit of {MAX_UPLOADS} uploads in flight is reached", {"Retry-After": "5"})
        self.upload_count += 1
        try:
            yield
        finally:
            self.upload_count -= 1
