"""Against a real Prometheus with basic auth, a path prefix and TLS from a private CA."""

import json
import ssl
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
from typer.testing import CliRunner

from agents.cli import app
from tests.exporters import prometheus
from tests.support import program

PASSWORD = "p@ss/w:rd"
BCRYPT_OF_PASSWORD = "$2b$04$abcdefghijklmnopqrstuuZ5DJYZJfRWYXI9KJve4MeY3EpZwGcfK"
LOGIN = {"USER": "ops", "PASSWORD": PASSWORD}


def make_certificates(folder):
    request = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec"]
    request += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    authority = "-subj /CN=authority -addext keyUsage=keyCertSign -out ca.pem -keyout ca.key"
    server = "-subj /CN=server -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for options in authority, f"{server} -CA ca.pem -CAkey ca.key -out server.pem -keyout server.key":
        subprocess.run([*request, *options.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    make_certificates(folder)
    web = {
        "tls_server_config": {"cert_file": "server.pem", "key_file": "server.key"},
        "basic_auth_users": {"ops": BCRYPT_OF_PASSWORD},
    }
    (folder / "web.yml").write_text(json.dumps(web))
    now = int(time.time())
    series = 'vllm:num_requests_waiting{role="prefill",instance="p:8000"}'
    past = "".join(f"{series} 7 {at}\n" for at in range(now - 120, now + 600, 30))
    tls = ssl.create_default_context(cafile=folder / "ca.pem")
    client = httpx.Client(verify=tls, auth=("ops", PASSWORD), trust_env=False)

    def is_ready(address):
        with suppress(httpx.TransportError):
            return client.get(f"https://{address}/prometheus/-/ready").is_success

    options = ["--web.config.file=web.yml", "--web.route-prefix=/prometheus"]
    with client, prometheus(folder, past=past, options=options, is_ready=is_ready) as url:
        origin = url.replace("http:", "https:")
        ca = f"--ca-file={folder / 'ca.pem'}"
        yield SimpleNamespace(origin=origin, url=f"{origin}/prometheus", ca=ca, client=client, folder=folder)


@contextmanager
def serving(answer):
    """Yield the URL of a server. `answer` takes a request, and returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"]))
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def forward(guarded, request):
    form = {"Content-Type": request.headers["Content-Type"]}
    reply = guarded.client.post(guarded.origin + request.path, content=request.body, headers=form)
    return reply.status_code, {}, reply.content


def once(url, *options, **settings):
    environment = {f"TWINPATH_PROMETHEUS_{name}": value for name, value in settings.items()}
    arguments = ["prometheus", url, "--once", "--json", "--prefill=role=prefill", *options]
    return CliRunner().invoke(app, arguments, env=environment)


def waiting(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["waiting"]["prefill"]


def refusal(result):
    assert result.exit_code == 2, result.output
    assert "hunter2" not in result.output
    return result.stderr


def with_login(url, login):
    return url.replace("://", f"://{login}@")


def test_a_password_comes_from_the_environment_or_the_address(guarded):
    assert waiting(once(guarded.url, guarded.ca, USER="ops", PASSWORD=f"{PASSWORD}\n")) == 7
    assert waiting(once(with_login(guarded.url, f"ops:{quote(PASSWORD, safe='')}"), guarded.ca)) == 7
    assert waiting(once(with_login(f"{guarded.url}/", "ops"), guarded.ca, PASSWORD=PASSWORD)) == 7


def test_each_refusal_names_its_mend(guarded):
    assert "401: Unauthorized; set TWINPATH_PROMETHEUS_USER" in refusal(once(guarded.url, guarded.ca))
    wrong = with_login(guarded.url, "ops:hunter2@x")
    assert "check the user and password in the address" in refusal(once(wrong, guarded.ca))
    assert "ends in /prometheus" in refusal(once(guarded.origin, guarded.ca, **LOGIN))
    untrusted = refusal(once(wrong))
    assert "is not trusted (unable to get local issuer certificate); give its CA with --ca-file" in untrusted
    by_another_name = guarded.url.replace("127.0.0.1", "localhost")
    assert "Hostname mismatch" in refusal(once(by_another_name, guarded.ca, **LOGIN))


def test_a_proxy_that_demands_a_tenant_and_a_key(guarded):
    def answer(request):
        if "X-Scope-OrgID" not in request.headers:
            return 401, {}, b"no org id\n"
        if (request.headers["X-Scope-OrgID"], request.headers["X-Key"]) != ("a|b", "k: 1"):
            return 403, {}, f"the key {request.headers['X-Key']} may not read this".encode()
        return forward(guarded, request)

    with serving(answer) as proxy:
        url, tenant = f"{proxy}/prometheus", "--header=X-Scope-OrgID: a|b"
        assert waiting(once(url, tenant, HEADERS="X-Other:1\r\n\nX-Key: k: 1\n")) == 7
        assert "401: no org id" in refusal(once(url))
        assert "--header 'X-Scope-OrgID: NAME'" in refusal(once(url))
        assert "403: the key *** may not" in refusal(once(url, tenant, HEADERS="X-Key: hunter2"))


def test_credentials_follow_a_redirect_only_on_their_own_host(guarded):
    seen = {"moved": set(), "other": set()}

    def note(place, request):
        seen[place].add((request.headers["Authorization"], request.headers["X-Key"]))

    def answer_elsewhere(request):
        note("other", request)
        return forward(guarded, request)

    def redirect(request):
        if request.path.startswith("/old"):
            return 308, {"Location": request.path.replace("/old", "/prometheus")}, b""
        note("moved", request)
        return 307, {"Location": other + request.path}, b""

    with serving(answer_elsewhere) as other, serving(redirect) as first:
        assert waiting(once(f"{first}/old", USER="a", PASSWORD="b", HEADERS="X-Key: k")) == 7
    assert seen == {"moved": {("Basic YTpi", "k")}, "other": {(None, None)}}


@pytest.mark.parametrize(
    ("login", "options", "settings", "words"),
    [
        ("", [], LOGIN | {"TOKEN": "hunter2"}, "both by TWINPATH_PROMETHEUS_TOKEN and by TWINPATH_PROM"),
        ("a:hunter2", [], LOGIN, "and by the user and password in the address; keep only one"),
        ("a:hunter2", ["--header=authorization: hunter2"], {}, "and by --header number 1"),
        ("", ["--header=A: 1"], {"HEADERS": "a: hunter2"}, "and by line 1 of TWINPATH_PROMETHEUS_HEADERS"),
        ("", [], {"USER": "ops"}, "set TWINPATH_PROMETHEUS_PASSWORD too"),
        ("", [], {"PASSWORD": "hunter2"}, "set TWINPATH_PROMETHEUS_USER too"),
        ("", [], {"USER": "a:hunter2", "PASSWORD": "b"}, "no colon"),
        ("", [], {"TOKEN": "hunter2\nx"}, "an HTTP header cannot carry"),
        ("", [], {"HEADERS": "A: 1\nhunter2"}, "line 2 of TWINPATH_PROMETHEUS_HEADERS is not a header"),
        ("", ["--header=A=hunter2"], {}, "write it as 'Name: value'"),
        ("", ["--header=A: hunter2\nB: 2"], {}, "on one line"),
        ("", ["--header=A:"], {}, "is not a header"),
        ("", ["--header=Content-Length: 1"], {}, "the agent sets itself"),
        ("a:1/hunter2", [], {}, "%2F"),
        ("", ["--ca-file=missing.pem"], {}, "No such file"),
        ("", [f"--ca-file={__file__}"], {}, "holds no certificate"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(guarded, login, options, settings, words):
    url = with_login(guarded.url, login) if login else guarded.url
    assert words in refusal(once(url, *options, **settings))


def test_bad_addresses_are_refused_without_showing_a_secret(guarded):
    host = guarded.origin.removeprefix("https://")
    assert f"'***@{host}' is not an address" in refusal(once(f"ops:hunter2@{host}"))
    assert "has a ? or a #" in refusal(once(f"{guarded.url}?key=hunter2"))
    assert "use an https:// address" in refusal(once(f"http://{host}", guarded.ca))
