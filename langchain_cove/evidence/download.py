"""Downloading an untrusted URL: only from public addresses, and within limits on size, time and redirects."""

import errno
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

from langchain_cove.runtime.errors import CallError, describe_error

MAX_REDIRECTS = 5
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; langchain-cove)",
    "Accept": "text/html, application/xhtml+xml, application/pdf;q=0.9, */*;q=0.5",
}
_MAX_HEADER_BYTES = 65_536  # aiohttp's default of 8,190 is less than some Content-Security-Policy headers
_DEAD_STATUSES = (404, 410)
_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Non-public networks that `is_global` accepts in some Python versions: IETF assignments, 6to4, Azure's host endpoint.
_EXCLUDED_NETWORKS = [ip_network(network) for network in ("192.0.0.0/24", "2002::/16", "168.63.129.16/32")]


class PageUnavailable(CallError):
    """A page could not be read. `is_dead` is True if the page does not exist, and False for any other failure."""

    def __init__(self, message: str, is_dead: bool = False) -> None:
        super().__init__(message)
        self.is_dead = is_dead


@dataclass(frozen=True)
class Response:
    """A successful response. `url` is the final URL after redirects, and `content` is decompressed."""

    url: str
    media_type: str
    charset: str | None
    content: bytes


def is_public_address(host: str) -> bool:
    """Return whether `host` is a globally routable unicast IP address in its canonical notation."""
    try:
        address = ip_address(host)
    except ValueError:
        return False
    if address in _NAT64:  # on an IPv6-only network, DNS embeds the IPv4 address in this prefix
        address = IPv4Address(address.packed[-4:])
    is_unicast = address in _GLOBAL_UNICAST if address.version == 6 else not address.is_multicast
    return is_unicast and address.is_global and not any(address in network for network in _EXCLUDED_NETWORKS)


def validate_url(url: str) -> None:
    """Raise `PageUnavailable` unless `url` is an http(s) URL with a host and without credentials."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise PageUnavailable("the URL is malformed") from error
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise PageUnavailable("only http(s) URLs without credentials are fetched")


def _create_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """Create the socket for one resolved address, to which aiohttp then connects without another DNS lookup."""
    family, socket_type, protocol, _, address = address_info
    if not is_public_address(address[0]):
        raise PermissionError(errno.EACCES, "the address is not public")
    return socket.socket(family, socket_type, protocol)


async def download_url(url: str, max_bytes: int, timeout: float) -> Response:
    """Download `url` within `timeout` seconds in total, or raise `PageUnavailable`. No proxy is used."""
    import aiohttp

    validate_url(url)
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=_create_socket),
                headers=_HEADERS,
                timeout=aiohttp.ClientTimeout(total=timeout),
                max_field_size=_MAX_HEADER_BYTES,
            ) as session,
            session.get(url, max_redirects=MAX_REDIRECTS + 1) as response,  # aiohttp's `max_redirects` is exclusive
        ):
            if response.status != 200:
                raise PageUnavailable(f"HTTP status {response.status}", response.status in _DEAD_STATUSES)
            content = bytearray()
            async for chunk in response.content.iter_any():  # aiohttp decompresses in bounded chunks
                content += chunk
                if len(content) > max_bytes:
                    raise PageUnavailable(f"it is larger than max_bytes={max_bytes:,}")
            return Response(str(response.url), response.content_type, response.charset, bytes(content))
    except TimeoutError as error:
        raise PageUnavailable(f"the download took longer than timeout={timeout:g} s") from error
    except aiohttp.TooManyRedirects as error:
        raise PageUnavailable(f"it redirects more than {MAX_REDIRECTS} times") from error
    except aiohttp.ClientConnectorDNSError as error:
        is_dead = error.errno == socket.EAI_NONAME
        raise PageUnavailable("the host does not exist" if is_dead else "the DNS lookup failed", is_dead) from error
    except (aiohttp.ClientError, ValueError) as error:  # `ValueError` includes a host name that IDNA cannot encode
        is_blocked = isinstance(error, aiohttp.ClientConnectorError) and error.errno == errno.EACCES
        raise PageUnavailable("the address is not public" if is_blocked else describe_error(error)) from error
