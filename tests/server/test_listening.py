"""The server's listening socket."""

import socket

from langchain_cove.server.listening import open_port


def test_accepted_connection_sends_small_writes_without_delay():
    with open_port("127.0.0.1", 0, None) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
