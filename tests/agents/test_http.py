"""The HTTP client and its five users, against scripted servers on loopback."""

import json
import logging
import ssl
import subprocess
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple

import pytest

from agents.collectors.http import scrape
from agents.prometheus.client import PrometheusClient
from controlplane.alerts import webhook
from twin.errors import InputError
from twin.io.api import ApiClient
from twin.io.http import FetchError, HttpClient, StatusError, system_tls_context
from twin.specs.policy import Policy
from twin.units import MIB


class Received(NamedTuple):
    method: str
    path: str
    token: str | None
    body: bytes


class ScriptedServer(ThreadingHTTPServer):
    """Answers every request with the same bytes. With `hang`, it then leaves the connection open."""

    def __init__(self, answer, hang=False, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.hang = hang
        self.received = []
        self.closing = Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers["Authorization"], body))
        with suppress(ConnectionError):
            self.wfile.write(self.server.answer)
        if self.server.hang:
            self.server.closing.wait()

    do_POST = do_GET


def answer(body=b"{}", status="200 OK", length=None, location=None):
    lines = [f"HTTP/1.1 {status}", f"Content-Length: {length or len(body)}"]
    if location:
        lines.append(f"Location: {location}")
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


@pytest.fixture
def serve(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("TWINPATH_TOKEN", "secret")
    servers = []

    def start(*arguments, **options):
        servers.append(ScriptedServer(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    ("sent", "hang", "cause"),
    [
        (b"", True, "timed out after 0.3 s"),
        (answer(b"half", length=8), True, "timed out after 0.3 s"),
        (answer(b"half", length=8), False, "cut short"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", False, "cut short"),
        (answer(bytes(MIB + 1), length=2**40), True, "over 1 MiB"),
        (answer(status="302 Found", location="/again"), False, "redirected more than 10 times"),
        (answer(status="503 Service Unavailable", length=99), False, "503: Service Unavailable"),
    ],
    ids=[
        "silent",
        "stalled",
        "cut short",
        "chunks cut short",
        "too large",
        "redirect loop",
        "error cut short",
    ],
)
def test_a_bad_answer_fails_with_its_cause(serve, sent, hang, cause):
    timeout_s = 0.3 if "timed out" in cause else 10
    with pytest.raises(FetchError, match=cause):
        HttpClient(timeout_s).fetch("GET", serve(sent, hang).url)


def test_an_answer_of_exactly_the_limit_is_taken(serve):
    assert len(HttpClient(10).fetch("GET", serve(answer(bytes(MIB))).url)) == MIB


def test_send_waits_for_the_status_alone_and_logs_no_url(serve, caplog):
    caplog.set_level(logging.INFO)
    server = serve(answer(length=99), hang=True)
    started = time.monotonic()
    HttpClient(20).send("POST", f"{server.url}/hooks/secret", b"[1]")
    assert time.monotonic() - started < 10
    assert server.received == [Received("POST", "/hooks/secret", None, b"[1]")]
    assert "secret" not in caplog.text
    with pytest.raises(StatusError):
        HttpClient(10).send("POST", serve(answer(status="500 Oops")).url, b"[1]")


def test_only_the_api_and_the_webhook_use_the_environment_s_proxy(serve, monkeypatch):
    server = serve(answer(json.dumps({"data": {"result": [0, "7"]}}).encode()))
    proxy = serve(answer())
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("all_proxy", proxy.url.replace("http", "socks5"))

    scrape(server.url, ["up"])
    assert PrometheusClient(server.url).now() == 7
    assert [each.path for each in server.received] == ["/metrics", "/api/v1/query"]
    assert proxy.received == []

    ApiClient(server.url).request("GET", "clusters")
    webhook._http.send("POST", f"{server.url}/hook", b"{}")
    assert [each.path for each in proxy.received] == [f"{server.url}/api/v1/clusters", f"{server.url}/hook"]

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ApiClient(server.url).request("GET", "clusters")
    assert server.received[-1].path == "/api/v1/clusters"


@pytest.mark.parametrize("status", ["302 Found", "307 Temporary Redirect"])
def test_a_token_does_not_follow_a_redirect(serve, status):
    other = serve(answer(json.dumps({"data": {"result": [0, "7"]}}).encode()))
    first = serve(answer(status=status, location=other.url))
    ApiClient(first.url).request("GET", "clusters")
    PrometheusClient(first.url, "secret").now()
    assert [each.token for each in first.received] == ["Bearer secret"] * 2
    assert [each.token for each in other.received] == [None] * 2


def test_a_malformed_token_is_not_shown(serve):
    with pytest.raises(FetchError, match="the token holds a character") as failure:
        HttpClient(10, token="sec\nret").fetch("GET", serve(answer()).url)
    assert "sec" not in str(failure.value)


def test_https_trusts_the_system_s_ca_store(serve, monkeypatch, tmp_path, request):
    certificate = tmp_path / "certificate.pem"
    key = tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = serve(answer(), tls=tls)
    with pytest.raises(FetchError, match="CERTIFICATE_VERIFY_FAILED"):
        HttpClient(10).fetch("GET", server.url)

    # OpenSSL takes the place of the system's store from this variable.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    system_tls_context.cache_clear()
    request.addfinalizer(system_tls_context.cache_clear)
    assert HttpClient(10).fetch("GET", server.url) == b"{}"


def test_the_api_client_returns_a_model_and_ignores_a_newer_server_s_keys(serve):
    server = serve(answer(b'{"key_of_a_later_release": 1}'))
    assert ApiClient(server.url).post("apply", b"{}", Policy, cluster=["a", "b c"]) == Policy()
    assert server.received == [
        Received("POST", "/api/v1/apply?cluster=a&cluster=b+c", "Bearer secret", b"{}")
    ]


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (answer(b'{"detail": "no such cluster"}', "404 Not Found"), "answers 404: no such cluster"),
        (answer(b"{}", "401 Unauthorized"), "answers 401: Unauthorized; set TWINPATH_TOKEN"),
        (answer(b"<html>", "502 Bad Gateway"), "answers 502: Bad Gateway"),
        (answer(b"<html>"), "not JSON"),
        (answer(b"[1]"), "cannot use the answer from"),
        (answer(length=99), "cannot use .*cut short"),
    ],
    ids=["refused", "wrong token", "from a proxy", "not JSON", "wrong shape", "cut short"],
)
def test_the_api_client_names_the_cause(serve, sent, message):
    with pytest.raises(InputError, match=message):
        ApiClient(serve(sent).url).get("policy", Policy)
