"""Helpers shared by the server, agent, batch and notebook tests."""

import threading
import time
from contextlib import contextmanager

from langchain_cove.server.listening import create_server, get_listener_url, open_port
from tests.fakes.oracle import Oracle, get_texts
from tests.ranking.voters import build_reply, rank_alphabetically

VERIFIED = "The capital of France is Paris. The capital of Peru is Lima. Enjoy the trip!"
"""The expected answer after verification of the oracle's draft."""


class SortingOracle(Oracle):
    """An `Oracle` that also answers ranking prompts, in alphabetical order."""

    def __call__(self, messages):
        first, last = get_texts(messages)[0], get_texts(messages)[-1]
        if not first.startswith("You sort lists"):
            return super().__call__(messages)
        return build_reply(last, rank_alphabetically)


@contextmanager
def serve_app(app):
    """Run `app` under uvicorn on a loopback port, and yield its URL."""
    with open_port("127.0.0.1", 0, None) as listener:
        server, url = create_server(app), get_listener_url(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    """Poll until `condition()` is true. Relies on pytest's timeout if it never is."""
    while not condition():
        time.sleep(0.01)
