"""Renders results as script-free, escaped HTML for notebooks and the web page.

A result is rendered as a list of blocks, one element each, so that the page can replace only the changed blocks.
"""

from collections.abc import Iterable
from importlib.resources import files

STYLE = files(__name__).joinpath("results.css").read_text(encoding="utf-8")


def wrap_standalone(blocks: Iterable[str]) -> str:
    """Join `blocks` with the stylesheet for a notebook. The `*_ignore` classes stop MathJax from parsing `$`."""
    return f'<style>{STYLE}</style><div class="cove tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'
