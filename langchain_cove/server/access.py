"""Access control: allows localhost or a valid API key, and rejects cross-site requests."""

import re
from contextlib import suppress
from ipaddress import ip_address
from secrets import compare_digest

from starlette.exceptions import HTTPException
from starlette.requests import Request

from langchain_cove.runtime.errors import InputError


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    return host.lower() == "localhost"


def validate_api_key(api_key: str | None) -> None:
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise InputError("the API key must be printable ASCII with no spaces, and not empty")


def get_route_path(request: Request) -> str:
    """Return the path of `request` without the prefix at which the application is mounted."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def is_openai_request(request: Request) -> bool:
    return f"{get_route_path(request)}/".startswith("/v1/")


def check_access(request: Request, api_key: str | None) -> None:
    """Raise 401 or 403 if `request` is not allowed.

    GET and HEAD run no chain, so they need no API key, except under `/v1`: clients list the models to test their key.
    """
    if api_key is None and not _is_local_request(request):
        raise HTTPException(403, "without an API key, this server accepts requests only on localhost")
    if request.method in ("GET", "HEAD") and not is_openai_request(request):
        return
    if _is_cross_site(request):
        raise HTTPException(403, "cross-site requests are not allowed")
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if api_key is not None and not (scheme.lower() == "bearer" and compare_digest(token.encode(), api_key.encode())):
        raise HTTPException(401, "send the API key as 'Authorization: Bearer KEY'", {"WWW-Authenticate": "Bearer"})


def _is_local_request(request: Request) -> bool:
    """Check the socket address, and also the Host header to prevent DNS rebinding."""
    address = (request.scope.get("server") or [""])[0]
    try:
        ip_address(address)
    except ValueError:
        return True  # a Unix socket or an in-process test client
    return is_loopback(address) and is_loopback(re.sub(r":\d+$", "", request.headers.get("host", "")))


def _is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):  # a proxy may rewrite Host, but not this header
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
