"""Markdown and JSON drafts as segments with exact spans, and edits by span. This package makes no model calls."""
