"""Exit statuses, one-line error reporting and sanitizing of terminal output."""

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any

import click

from langchain_cove.cli.startup import configure_process
from langchain_cove.runtime.errors import CoveError, describe_error, logger

CLEAR_LINE = "\r\x1b[K"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class ExitStatus(IntEnum):
    """The process exit status. Only the verdict of `cove check` may produce `NOT_PASSED`."""

    OK = 0
    NOT_PASSED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def sanitize_text(text: str) -> str:
    """Replace the control characters in untrusted `text`, which a terminal would interpret."""
    return _CONTROL_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


class _StderrHandler(logging.Handler):
    """Writes log records, such as retry notices, to stderr. On a terminal it overwrites the progress line."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo((CLEAR_LINE if sys.stderr.isatty() else "") + sanitize_text(self.format(record)), err=True)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Map every exception to an `ExitStatus`. Click and Python would exit with 1, which means "did not pass"."""
    try:
        yield
    except click.exceptions.Exit:
        raise
    except BaseException as error:  # includes a library's `sys.exit(1)` and a panic in a Rust extension
        status = ExitStatus.INCOMPLETE
        with suppress(OSError):  # stderr may be the stream that failed
            if isinstance(error, KeyboardInterrupt):
                status = ExitStatus.INTERRUPTED
            elif isinstance(error, BrokenPipeError):
                status = ExitStatus.BROKEN_PIPE
            elif isinstance(error, click.ClickException):
                status = ExitStatus.BAD_INPUT
                error.show()
            else:
                if isinstance(error, CoveError) and error.kind in ("input", "setup"):
                    status = ExitStatus.BAD_INPUT
                click.echo(f"Error: {sanitize_text(describe_error(error))}", err=True)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # close it, or Python repeats the failed write at shutdown and exits with 120
                with suppress(OSError):
                    stream.close()
        sys.exit(status.value)


class CommandGroup(click.Group):
    """A group whose commands return their `ExitStatus`, and whose errors are printed as one line."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the executable. `CliRunner` and a parent group bypass this method, and keep their process settings."""
        configure_process()
        return super().__call__(*args, **kwargs)

    @_exit_on_error()
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # escape unencodable characters, as stderr does
        return super().parse_args(ctx, args)

    @_exit_on_error()
    def invoke(self, ctx: click.Context) -> Any:
        logger.addHandler(handler := _StderrHandler())
        ctx.call_on_close(lambda: logger.removeHandler(handler))
        ctx.exit(int(super().invoke(ctx)))
