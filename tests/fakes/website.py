"""A loopback website. While it runs, the fetcher's address check accepts 127.0.0.1 and nothing else."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        status, headers, body = self.server.routes.get(self.path, (404, {}, b""))
        with suppress(ConnectionError):  # the client closes the connection when it reaches a limit
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in body() if callable(body) else [body.encode() if isinstance(body, str) else body]:
                self.wfile.write(chunk)

    def log_message(self, *args):
        pass


class Website(ThreadingHTTPServer):
    """`paths` lists the requests. A path that was not added returns 404."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.routes, self.paths = f"http://127.0.0.1:{self.server_port}", {}, []

    def add_page(self, path, body="", status=200, content_type="text/html", headers=()):
        """Return the page's URL. `body` is a string, bytes, or a function that returns an iterable of bytes."""
        self.routes[path] = status, {"Content-Type": content_type, **dict(headers)}, body
        return self.url + path

    def add_redirect(self, path, location):
        return self.add_page(path, status=302, headers={"Location": location})


@contextmanager
def serve_website():
    address_check = patch("langchain_cove.evidence.download.is_public_address", lambda host: host == "127.0.0.1")
    with address_check, Website() as website:
        threading.Thread(target=website.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield website
        finally:
            website.shutdown()
