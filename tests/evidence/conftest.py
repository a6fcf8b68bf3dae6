import pytest

from tests.fakes.website import serve_website


@pytest.fixture
def website():
    with serve_website() as server:
        yield server
