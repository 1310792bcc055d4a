"""An HTTP store on loopback, which a test can make slow, full or broken."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class HttpStore:
    """Clients reach one set of objects by different folders of the URL, so that each path can fail alone."""

    def __init__(self):
        self.objects = {}
        self.faults = {}
        """Each folder may have one fault: "silent" answers nothing, "hang" answers only HEAD, "forgetful"
        finds nothing on GET, "down" fails everything, and "full" fails PUT."""
        self.gets = []
        self._mended = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler_for(self), bind_and_activate=False)
        self._server.request_queue_size = 512
        self._server.server_bind()
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def url(self, folder):
        return f"http://127.0.0.1:{self._server.server_port}/{folder}"

    @property
    def blocks(self):
        return {name: data for name, data in list(self.objects.items()) if name.endswith(".kv")}

    def mend(self):
        self.faults.clear()
        self._mended.set()
        self._mended = threading.Event()

    def close(self):
        self.mend()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method, path, body):
        _, folder, name = path.split("/")
        mended = self._mended  # taken before the fault, so that a mend between the two is not missed
        fault = self.faults.get(folder)
        if method == "GET" and name.endswith(".kv"):
            self.gets.append(folder)
        if fault == "silent" or (fault == "hang" and method != "HEAD"):
            mended.wait(120)
        if fault == "down":
            return 503, b""
        if method == "PUT":
            if fault == "full":
                return 507, b""
            self.objects[name] = body
            return 201, b""
        data = self.objects.pop(name, None) if method == "DELETE" else self.objects.get(name)
        if data is None or (fault == "forgetful" and method == "GET"):
            return 404, b""
        return 200, data if method == "GET" else b""


def _handler_for(store):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, data = store.answer(self.command, self.path, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_):
            pass

        do_GET = respond
        do_HEAD = respond
        do_PUT = respond
        do_DELETE = respond

    return Handler
