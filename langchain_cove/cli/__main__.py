"""Entry point of `python -m langchain_cove.cli`."""

from langchain_cove.cli import main

main(prog_name="cove")
