"""The HTTP clients inside provider SDKs: their timeouts, and their connection pools after a fork."""

import gc
import threading
import weakref
from typing import Any

from langchain_cove.runtime.forks import register_fork_handler

MAX_TIMEOUT_SECONDS = 1_000_000.0  # Sockets reject an infinite timeout.
_CONNECT_TIMEOUT_SECONDS = 10.0  # Short, so that an unreachable host is detected early.
_QUEUE_TIMEOUT_FACTOR = 4
_POOL_CLASSES = {
    "ConnectionPool", "AsyncConnectionPool", "HTTPProxy", "AsyncHTTPProxy", "SOCKSProxy", "AsyncSOCKSProxy",
    "PoolManager", "ProxyManager", "CookieJar",
}  # fmt: skip

has_forked = False
_lock = threading.Lock()
_inherited_connections: list[Any] = []  # Their finalizers could unregister sockets from the parent's event loop.
_sdk_copies: weakref.WeakKeyDictionary[Any, dict[float, Any]] = weakref.WeakKeyDictionary()


def build_http_timeout(http_client: Any, user_timeout: float | None, timeout: float) -> Any:
    """Return `user_timeout`, or by default a value above `timeout` that only releases an abandoned thread."""
    seconds = _QUEUE_TIMEOUT_FACTOR * timeout if user_timeout is None or user_timeout == timeout else user_timeout
    return type(http_client.timeout)(min(seconds, MAX_TIMEOUT_SECONDS), connect=min(seconds, _CONNECT_TIMEOUT_SECONDS))


def copy_without_retries(sdk: Any, timeout: float) -> Any:
    """Return a cached copy of an OpenAI or Anthropic SDK client that shares its connection pool."""
    copies = _sdk_copies.setdefault(sdk, {})
    if timeout not in copies:
        is_scalar = sdk.timeout is None or isinstance(sdk.timeout, int | float)
        http_timeout = build_http_timeout(sdk._client, sdk.timeout, timeout) if is_scalar else sdk.timeout
        copies[timeout] = sdk.with_options(max_retries=0, timeout=http_timeout)
    return copies[timeout]


def reset_inherited_pools() -> None:
    """Empty every HTTP connection pool once after a fork. Processes sharing a socket read each other's replies.

    This scans the heap because rebuilding clients is insufficient: langchain-openai and langchain-anthropic cache one
    pool for all clients, and a model or an embedder may be reachable only from inside a function.
    """
    global has_forked
    with _lock:
        if not has_forked:
            return
        was_frozen = gc.get_freeze_count()  # Pre-fork servers often freeze objects, which hides them from `gc`.
        gc.unfreeze()
        instances = gc.get_objects()
        if was_frozen:
            gc.freeze()
        for instance in instances:
            if type(instance).__name__ in _POOL_CLASSES:
                _reset_pool(instance, type(instance).__module__.partition(".")[0])
        has_forked = False


def _reset_pool(pool: Any, package: str) -> None:
    if package.startswith("httpcore"):
        _inherited_connections.append(pool._connections)
        pool._connections = []
        # An active request may belong to this process, and removes itself from the list when it ends.
        pool._requests = [request for request in pool._requests if not request.is_queued()]
        pool._optional_thread_lock = type(pool._optional_thread_lock)()
    elif package == "urllib3" and hasattr(pool, "pools"):
        pool.pools.lock = threading.RLock()
        pool.pools._container.clear()
    elif package == "http":
        pool._cookies_lock = threading.RLock()


def _record_fork() -> None:
    global _lock, has_forked
    _lock, has_forked = threading.Lock(), True


register_fork_handler(_record_fork)
