"""Converting files to Markdown."""
