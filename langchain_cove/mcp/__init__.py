"""A Model Context Protocol server for both chains. Requires the `mcp` extra."""

from langchain_cove.runtime.errors import require_extra

with require_extra("mcp"):
    from langchain_cove.mcp.server import create_server
    from langchain_cove.mcp.stdio import serve_stdio

__all__ = ["create_server", "serve_stdio"]
