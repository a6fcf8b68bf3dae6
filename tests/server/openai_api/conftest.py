import pytest

from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle, get_stage
from tests.server.openai_api.clients import serve_gateway


class Upstream(LoopbackModel):
    """A provider that records the bodies of its requests. `draft` and `verdict` override the oracle's replies."""

    def __init__(self):
        super().__init__(self._respond)
        self.reset()

    def reset(self):
        self.draft, self.verdict, self.draft_requests, self.check_requests = None, None, [], []

    def _respond(self, messages):
        is_draft = get_stage(messages) == "baseline"
        (self.draft_requests if is_draft else self.check_requests).append(self.last_request)
        return (self.draft if is_draft else self.verdict) or Oracle()(messages)


@pytest.fixture(scope="session")
def gateway():
    with serve_gateway() as gateway:
        yield gateway


@pytest.fixture(scope="session")
def shared_upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.reset()
    return shared_upstream


@pytest.fixture(scope="session")
def openai_app(gateway, shared_upstream):
    gateway.configure(shared_upstream.create_client(), api_key="secret", max_runs=3, max_body_bytes=10_000)
    return gateway.app


@pytest.fixture
def client(gateway, openai_app, upstream):
    """A client of a server whose model is `ChatOpenAI` on `upstream`."""
    gateway.app = openai_app
    return gateway.client
