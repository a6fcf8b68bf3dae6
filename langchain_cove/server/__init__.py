"""An HTTP API and a web page for both chains. Requires the `serve` extra."""

from langchain_cove.runtime.errors import require_extra

with require_extra("serve"):
    from langchain_cove.server.app import create_app

__all__ = ["create_app"]
