"""These tests check who may do what."""

import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from controlplane.access import links, users
from controlplane.access.actors import COMMAND_LINE
from controlplane.access.models import AuditEntry
from controlplane.api import api as ninja_api
from controlplane.environment import Environment
from controlplane.tokens import services as tokens
from controlplane.tokens.models import Token
from twin import InputError

PASSWORD = "a long enough phrase"
BODIES = {
    "clusters": {"name": "new"},
    "clusters/c": {"name": "c"},
    "clusters/c/instances": {"name": "new", "role": "decode", "nodes": [], "tp": 1, "dp": 1, "ep": 1},
    "clusters/c/policy/rollback": {"revision": 1},
    "clusters/c/faults": {"kind": "flush"},
    "simulations": {"scenario": "paper-27b"},
    "simulations/1/choices/0/cluster": {"name": "chosen"},
    "apply": {"clusters": []},
    "tokens": {"name": "new", "role": "admin"},
    "users/c": {"role": "admin"},
}


def routes():
    for path, methods in ninja_api.get_openapi_schema()["paths"].items():
        path = (
            path.removeprefix("/api/v1/")
            .replace("{name}", "c")
            .replace("instances/{part}", "instances/p0")
            .replace("{number}", "1")
            .replace("{position}", "0")
        )
        path = re.sub("{.*?}", "prefill-0", path)
        for method in methods:
            yield method.upper(), path


def allowed(client):
    """Return the methods and routes that do not refuse this client for its token or its role."""
    cluster_deleted_last = sorted(routes(), key=lambda each: each == ("DELETE", "clusters/c"))
    found = set()
    for method, route in cluster_deleted_last:
        body = None if method == "GET" else BODIES.get(route, {})
        if client(method, route, body).status_code not in (401, 403):
            found.add((method, route))
    return found


def test_each_role_on_every_route(api, cluster):
    every = set(routes())
    common = {(method, route) for method, route in every if not route.startswith(("tokens", "users"))}
    topology = [f"clusters/c{part}" for part in ("", "/nodes/prefill-0", "/instances/p0", "/plan", "/qos")]
    revoked = api("admin")
    tokens.revoke(COMMAND_LINE, "admin-0")
    assert allowed(revoked) == allowed(api("agent")) == set()
    assert allowed(api("agent", cluster)) == {("GET", route) for route in topology}
    assert allowed(api("viewer")) == {(method, route) for method, route in common if method == "GET"}
    assert allowed(api("operator")) == common
    assert allowed(api("admin")) == every


def test_a_token_is_kept_hashed_and_expires(api, monkeypatch):
    admin = api("admin")
    secret = admin("POST", "tokens", {"name": "brief", "role": "viewer", "days": 1}).json()["token"]
    assert secret not in f"{list(Token.objects.values())}{list(AuditEntry.objects.values())}"
    assert tokens.authenticate(secret)
    assert [token["expired"] for token in admin.get("tokens")["items"]] == [False, False]
    tomorrow = timezone.now() + timedelta(days=1)
    monkeypatch.setattr(timezone, "now", lambda: tomorrow)
    assert tokens.authenticate(secret) is None
    assert [token["expired"] for token in admin.get("tokens")["items"]] == [False, True]


def test_a_login_link_works_once_and_there_is_no_default_password(db):
    path = links.login_path(COMMAND_LINE)
    assert [Client().get(path).status_code for _ in range(2)] == [302, 403]
    assert not users.get(COMMAND_LINE, "admin").has_usable_password()
    assert Client().get("/").url == "/login?next=/"


def sign_in(name, password, address="10.0.0.1", **headers):
    return (
        Client()
        .post("/login", {"username": name, "password": password}, REMOTE_ADDR=address, headers=headers)
        .status_code
    )


def test_logins_are_throttled_by_name_and_by_address(db):
    for name in "one", "two":
        users.save(COMMAND_LINE, name, "viewer", PASSWORD)
    assert [sign_in("one", "wrong", X_Forwarded_For=f"10.9.9.{n}") for n in range(5)] == [200] * 4 + [429]
    assert [sign_in("one", PASSWORD, "10.0.0.2"), sign_in("two", PASSWORD)] == [429, 429]
    assert sign_in("two", PASSWORD, "10.0.0.3") == 302
    assert PASSWORD not in str(list(AuditEntry.objects.values()))


def test_behind_a_trusted_proxy_one_client_s_failures_lock_out_no_other(db, configure):
    configure(TRUSTED_PROXIES="10.0.0.0/24")
    users.save(COMMAND_LINE, "one", "viewer", PASSWORD)
    for guess in range(5):
        status = sign_in(f"guess-{guess}", "wrong", X_Forwarded_For=f"192.0.2.{guess}, 198.51.100.7")
    assert status == 429
    assert sign_in("one", PASSWORD, X_Forwarded_For="198.51.100.8") == 302


def test_single_sign_on(db, configure):
    def visit(groups, address="10.0.0.1", name="admin"):
        headers = {"X-Forwarded-User": name, "X-Forwarded-Groups": groups}
        status = browser.get("/", REMOTE_ADDR=address, headers=headers).status_code
        return status, [users.describe(user).model_dump() for user in users.every(COMMAND_LINE)]

    browser = Client()
    assert visit("sre") == (302, [])
    configure(
        TRUSTED_PROXIES="10.0.0.1", SSO_USER_HEADER="X-Forwarded-User", SSO_ROLES="sre=operator, all=viewer"
    )
    assert visit("sre", address="10.0.0.2") == (302, [])
    assert visit("all, sre") == (200, [{"name": "sso:admin", "role": "operator"}])
    assert visit("others") == (200, [{"name": "sso:admin", "role": "no role"}])
    assert visit("", name="")[0] == 302
    assert AuditEntry.objects.first().before["role"] == "operator"


@pytest.mark.parametrize(("role", "changed"), [("viewer", False), ("operator", True)])
def test_the_dashboard_s_switch_checks_the_role_on_the_server(cluster, role, changed):
    browser = Client()
    browser.force_login(users.save(COMMAND_LINE, "someone", role), users.BACKEND)
    callbacks = browser.get("/_dash-dependencies").json()
    [callback] = [each for each in callbacks if "policy-basic" in str(each["inputs"])]
    states = ["c", {"name": "c", "id": cluster.pk}, str(cluster.policies.latest().pk)]
    call = callback | {
        "inputs": [each | {"value": int(each["id"] == "policy-basic")} for each in callback["inputs"]],
        "changedPropIds": ["policy-basic.n_clicks"],
        "state": [each | {"value": value} for each, value in zip(callback["state"], states, strict=True)],
    }
    answer = browser.post("/_dash-update-component", call, content_type="application/json")
    assert cluster.policies.count() == (2 if changed else 1)
    assert (b"needs the role operator" in answer.content) != changed


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (
            {"DATABASE_URL": "postgresql://u:hidden@db/x", "TWINPATH_ALLOWED_HOSTS": "a"},
            "TWINPATH_SECRET_KEY",
        ),
        (
            {"DATABASE_URL": "postgresql://u:hidden@db/x", "TWINPATH_SECRET_KEY": "hidden" * 9},
            "ALLOWED_HOSTS",
        ),
        ({"DATABASE_URL": "mysql://u:hidden@db/x"}, "must begin with postgresql://"),
        ({"TWINPATH_SSO_USER_HEADER": "X-User"}, "TWINPATH_TRUSTED_PROXIES"),
        ({"TWINPATH_SSO_ROLES": "sre=root"}, "TWINPATH_SSO_ROLES"),
    ],
)
def test_unsafe_settings_are_refused_and_no_secret_is_repeated(monkeypatch, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=words) as refusal:
        Environment.read()
    assert "hidden" not in str(refusal.value)


def test_the_environment_takes_lists_with_commas_and_ignores_empty_variables(monkeypatch):
    variables = {
        "TWINPATH_ALLOWED_HOSTS": "a.example, b.example,",
        "TWINPATH_TRUSTED_PROXIES": "10.0.0.0/24",
        "TWINPATH_SSO_ROLES": "cn=sre=operator, all = viewer",
        "TWINPATH_HTTPS": "",
        "TWINPATH_ALERT_AFTER_S": "",
        "SECRET_KEY": "of another program",
    }
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    environment = Environment.read()
    assert environment.allowed_hosts == ["a.example", "b.example"]
    assert [str(network) for network in environment.trusted_proxies] == ["10.0.0.0/24"]
    assert environment.sso_roles == {"cn=sre": "operator", "all": "viewer"}
    assert environment.https is False
    assert environment.alert_after_s == 60
    assert environment.secret_key == ""
