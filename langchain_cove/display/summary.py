"""HTML fragments shared by verification results and rankings."""

from langchain_cove.runtime.usage import Usage
from langchain_cove.text_format import format_count


def render_note(html: str) -> str:
    return f'<p class="cove-note">{html}</p>'


def render_tag(label: str) -> str:
    return f'<span class="cove-tag">{label}</span>'


def render_banner(state: str, title: str, body: str) -> str:
    if_stopped = ' data-if-stopped="Not finished"' if state == "pending" else ""
    return f'<div class="cove-outcome cove-{state}"><h2{if_stopped}>{title}</h2>{body}</div>'


def render_heading(title: str, note: str = "", *, is_copyable: bool = False) -> str:
    """Render a section heading. The page adds a Copy button to it if `is_copyable`."""
    note = note and f'<span class="cove-note">{note}</span>'
    return f'<div class="cove-heading{" cove-copyable" if is_copyable else ""}"><h3>{title}</h3>{note}</div>'


def render_usage(usage: Usage) -> list[str]:
    calls = format_count(usage.calls, "model call")
    tokens = f", {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage.input_tokens else ""
    return [f'<p class="cove-note cove-cost">{calls}{tokens}</p>'] if usage.calls else []
