"""These tests change users, passwords and tokens, and check that nobody is locked out by it."""

from copy import deepcopy

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone
from typer.testing import CliRunner

from controlplane.access import links, users
from controlplane.access.actors import COMMAND_LINE, actor_for
from controlplane.access.models import AuditEntry
from controlplane.access.own_account import OLD_COOKIE_GRACE
from controlplane.cli import access as commands
from controlplane.cli.address import note_address
from controlplane.cli.main import app
from controlplane.errors import Conflict
from controlplane.tokens import services as tokens
from controlplane.tokens.models import Token
from dashboard import context
from dashboard.routes import page_at
from twin import InputError

PASSWORD = "a long enough phrase"
NEW_PASSWORD = "another long phrase"
SINGLE_SIGN_ON = {"TRUSTED_PROXIES": "127.0.0.1", "SSO_USER_HEADER": "X-User", "SSO_ROLES": "sre=admin"}

pytestmark = pytest.mark.django_db


@pytest.fixture
def twinpath(monkeypatch):
    monkeypatch.setattr(commands, "start_django", lambda: None)
    return lambda line, typed=None: CliRunner().invoke(app, line.split(), input=typed, catch_exceptions=False)


def roles():
    return {user.username: users.describe(user).role for user in users.every(COMMAND_LINE)}


def signed_in(name, password=PASSWORD):
    browser = Client()
    browser.post("/login", {"username": name, "password": password})
    return browser


def is_signed_in(browser):
    return browser.get("/session").status_code == 204


def test_setting_a_password_keeps_the_role(api, twinpath):
    users.save(COMMAND_LINE, "vera", "operator")
    assert api("admin")("PUT", "users/vera", {"password": PASSWORD}).json()["role"] == "operator"
    assert is_signed_in(signed_in("vera"))
    twinpath("user set vera --password", NEW_PASSWORD)
    assert is_signed_in(signed_in("vera", NEW_PASSWORD))
    assert roles() == {"vera": "operator"}


def test_a_password_for_a_mistyped_name_creates_nobody(api):
    reply = api("admin")("PUT", "users/vrea", {"password": PASSWORD})
    assert (reply.status_code, roles()) == (422, {})
    assert "give a role" in reply.json()["detail"]


def test_saving_what_is_there_adds_no_audit_entry():
    for _ in range(2):
        users.save(COMMAND_LINE, "vera", "viewer")
    assert AuditEntry.objects.count() == 1


def test_the_only_admin_can_be_neither_demoted_nor_deleted(api, twinpath):
    admin = api("admin")
    users.save(COMMAND_LINE, "vera", "admin", PASSWORD)
    assert admin("PUT", "users/vera", {"role": "viewer", "password": NEW_PASSWORD}).status_code == 409
    assert admin("DELETE", "users/VERA").status_code == 409
    for line in "user set vera --role operator", "user delete vera":
        refused = twinpath(line)
        assert (refused.exit_code, "vera is the only admin" in refused.stderr) == (2, True)
    assert roles() == {"vera": "admin"}
    assert is_signed_in(signed_in("vera"))

    users.save(COMMAND_LINE, "noor", "admin")
    assert admin("DELETE", "users/vera").status_code == 204


def test_an_admin_who_cannot_sign_in_does_not_count(configure):
    users.save(COMMAND_LINE, "vera", "admin")
    users.save_from_proxy("sso:noor", "admin")
    with pytest.raises(Conflict):
        users.delete(COMMAND_LINE, "vera")
    configure(**SINGLE_SIGN_ON)
    users.delete(COMMAND_LINE, "vera")


def test_a_login_link_mends_a_database_that_has_no_admin():
    users.save(COMMAND_LINE, "admin", "viewer")
    links.login_path(COMMAND_LINE)
    assert roles() == {"admin": "admin"}
    users.save(COMMAND_LINE, "vera", "admin")
    users.save(COMMAND_LINE, "admin", "viewer")
    links.login_path(COMMAND_LINE)
    assert roles()["admin"] == "viewer"


@pytest.mark.parametrize(
    "change",
    [
        lambda user: users.save(COMMAND_LINE, user.username, password=NEW_PASSWORD),
        lambda user: users.set_own_password(user, NEW_PASSWORD),
        lambda user: users.delete(COMMAND_LINE, user.username),
    ],
)
def test_links_and_sessions_end_with_the_password_or_the_user(change):
    user = users.save(COMMAND_LINE, "vera", "viewer", PASSWORD)
    users.save(COMMAND_LINE, "noor", "viewer")
    browser = signed_in("vera")
    paths = [links.login_path(COMMAND_LINE, name) for name in ("vera", "noor")]
    change(user)
    assert [Client().get(path).status_code for path in paths] == [403, 302]
    assert not is_signed_in(browser)


def press_change_password(browser, current, new):
    """Make the request that the account page's button makes, and return the reply."""
    [callback] = [each for each in browser.get("/_dash-dependencies").json() if "own-password" in str(each)]
    button = {"id": {"action": "own-password", "target": ""}, "property": "n_clicks", "value": 1}
    typed = {"current-password": current, "new-password": new, "repeated-password": new}
    call = callback | {
        "inputs": [[button]],
        "changedPropIds": ['{"action":"own-password","target":""}.n_clicks'],
        "state": [each | {"value": typed.get(each["id"])} for each in callback["state"]],
    }
    return browser.post("/_dash-update-component", call, content_type="application/json")


def test_one_s_own_password_needs_the_current_one_and_keeps_this_session_alone():
    users.save(COMMAND_LINE, "vera", "viewer", PASSWORD)
    here = signed_in("vera")
    elsewhere = signed_in("vera")
    assert "current password" in press_change_password(here, "", NEW_PASSWORD).text
    assert "is wrong" in press_change_password(here, "a guess", NEW_PASSWORD).text
    assert "12 characters" in press_change_password(here, PASSWORD, "short").text
    assert is_signed_in(elsewhere)
    assert "is saved" in press_change_password(here, PASSWORD, NEW_PASSWORD).text
    assert (is_signed_in(here), is_signed_in(elsewhere)) == (True, False)
    assert roles() == {"vera": "viewer"}
    assert AuditEntry.objects.first().actor == "user vera"


def test_the_cookie_from_before_a_new_password_lasts_only_for_the_polls_under_way(monkeypatch):
    users.save(COMMAND_LINE, "vera", "viewer", PASSWORD)
    browser = signed_in("vera")
    with_old_cookie = Client()
    with_old_cookie.cookies = deepcopy(browser.cookies)
    press_change_password(browser, PASSWORD, NEW_PASSWORD)
    assert is_signed_in(with_old_cookie)
    later = timezone.now() + OLD_COOKIE_GRACE
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert (is_signed_in(browser), is_signed_in(with_old_cookie)) == (True, False)


def test_a_user_of_single_sign_on_with_no_role_has_an_account_page_with_no_password(configure, rf):
    configure(**SINGLE_SIGN_ON)
    request = rf.get("/")
    request.user = users.save_from_proxy("sso:vera", None)
    context.request.set(request)
    page = str(page_at(actor_for(request.user), "/account", {}))
    assert "identity provider" in page
    assert "new-password" not in page


def test_guesses_at_the_current_password_are_throttled():
    users.save(COMMAND_LINE, "vera", "viewer", PASSWORD)
    browser = signed_in("vera")
    for _ in range(5):
        press_change_password(browser, "a guess", NEW_PASSWORD)
    reply = press_change_password(browser, PASSWORD, NEW_PASSWORD)
    assert "too many wrong passwords" in str(reply.json())


def test_names_that_differ_in_case_are_one_user():
    for name in "Élan", "élan", "ÉLAN":
        users.save(COMMAND_LINE, name, "viewer", PASSWORD)
    assert roles() == {"Élan": "viewer"}
    assert is_signed_in(signed_in("éLAN"))
    users.delete(COMMAND_LINE, "élan")
    assert roles() == {}


def test_failures_in_any_case_count_towards_one_lock():
    users.save(COMMAND_LINE, "vera", "viewer", PASSWORD)
    for number, name in enumerate(["Vera", "vEra", "veRa", "verA", "VERA"]):
        Client().post("/login", {"username": name, "password": "wrong"}, REMOTE_ADDR=f"10.0.0.{number}")
    assert not is_signed_in(signed_in("vera"))


def test_two_users_that_the_release_let_differ_only_in_case_both_keep_working():
    User.objects.create_user("Vera", password=PASSWORD)
    User.objects.create_user("vera", password=NEW_PASSWORD)
    assert is_signed_in(signed_in("Vera"))
    assert is_signed_in(signed_in("vera", NEW_PASSWORD))
    assert not is_signed_in(signed_in("vera"))
    users.save(COMMAND_LINE, "Vera", "operator")
    assert roles() == {"Vera": "operator", "vera": "no role"}
    with pytest.raises(Conflict, match="could be Vera or vera"):
        users.save(COMMAND_LINE, "VERA", "admin")


def test_a_user_with_the_prefix_of_single_sign_on_is_local_only_while_that_is_off(configure):
    users.save(COMMAND_LINE, "sso:x", "admin", PASSWORD)
    browser = Client()
    browser.post("/login", {"username": "sso:x", "password": PASSWORD})
    assert (browser.get("/session").status_code, users.admins()) == (204, [])
    assert b"session has ended" not in Client().get("/login").content
    configure(**SINGLE_SIGN_ON)
    assert browser.get("/session").status_code == 401
    assert b"session has ended" in browser.get("/login").content
    Client().get("/", headers={"X-User": "x"})
    assert roles() == {"sso:x": "no role"}


def test_single_sign_on_ignores_case_and_owns_its_users(configure):
    configure(**SINGLE_SIGN_ON)
    users.save(COMMAND_LINE, "SSO:vera", "viewer")
    for name in "Vera", "vera":
        Client().get("/", headers={"X-User": name, "X-Forwarded-Groups": "sre"})
    assert roles() == {"SSO:vera": "viewer", "sso:Vera": "admin"}
    for change in {"role": "viewer"}, {"password": PASSWORD}:
        with pytest.raises(InputError, match="single sign-on"):
            users.save(COMMAND_LINE, "sso:vera", **change)
    with pytest.raises(InputError, match="single sign-on"):
        links.login_path(COMMAND_LINE, "sso:vera")


def test_a_form_with_an_old_token_gets_a_page_that_works():
    users.save(COMMAND_LINE, "vera", "viewer", PASSWORD)
    browser = Client(enforce_csrf_checks=True)
    form = {"username": "vera", "password": PASSWORD, "next": "/audit"}
    form["csrfmiddlewaretoken"] = str(browser.get("/login").context["csrf_token"])
    assert browser.post("/login", form).url == "/audit"

    again = browser.post("/login", form)
    assert "out of date" in again.text
    assert "already signed in as vera" in again.text
    assert 'name="next" value="/audit"' in again.text
    sign_out = browser.post("/logout", form)
    assert "out of date" in sign_out.text
    assert is_signed_in(browser)
    browser.post("/logout", {"csrfmiddlewaretoken": str(sign_out.context["csrf_token"])})
    assert not is_signed_in(browser)
    assert browser.post("/logout", form).url == browser.get("/logout").url == "/login"


def test_a_proxy_that_hides_https_is_named_as_the_cause():
    reply = Client(enforce_csrf_checks=True).post("/login", headers={"Origin": "https://testserver"})
    assert (reply.status_code, "TWINPATH_HTTPS" in reply.text) == (403, True)


def test_only_styles_and_scripts_are_served_without_a_session():
    assert Client().get("/assets/style.css").status_code == 200
    assert Client().get("/_dash-layout").status_code == 302
    assert Client().get("/alerts-label").content == b""


@pytest.mark.parametrize(
    ("host", "address"), [("0.0.0.0", "http://127.0.0.1:9100"), ("::1", "http://[::1]:9100")]
)
def test_a_login_link_leads_to_the_server_that_started_last(twinpath, monkeypatch, tmp_path, host, address):
    monkeypatch.setenv("TWINPATH_HOME", str(tmp_path))
    assert twinpath("login").stdout.startswith("http://127.0.0.1:8000/login/")
    note_address(host, 9100)
    assert twinpath("login").stdout.startswith(f"{address}/login/")
    assert twinpath("login --url https://a.example/").stdout.startswith("https://a.example/login/")


@pytest.mark.parametrize("days", ["0", "-1", "nan", "1e9"])
def test_a_token_must_last(api, twinpath, days):
    refused = twinpath(f"token create brief --role viewer --days {days}")
    assert (refused.exit_code, "more than 0 days" in refused.stderr) == (2, True)
    assert (
        api("admin")("POST", "tokens", {"name": "brief", "role": "viewer", "days": days}).status_code == 422
    )


def test_the_list_of_tokens_marks_those_that_have_expired(twinpath):
    tokens.create(COMMAND_LINE, "new", "viewer", days=1)
    tokens.create(COMMAND_LINE, "old", "viewer")
    Token.objects.filter(name="old").update(expires_at="2020-01-01T00:00Z")
    assert [line.endswith("\texpired") for line in twinpath("token list").stdout.splitlines()] == [
        False,
        True,
    ]


def test_a_token_for_an_unknown_cluster_says_that_it_made_one(twinpath):
    assert (
        "No cluster was named production"
        in twinpath("token create a --role agent --cluster production").stderr
    )
    assert twinpath("token create b --role agent --cluster production").stderr == ""
    mistyped = twinpath("token create c --role agent --cluster prodution")
    assert "Did you mean production?" in mistyped.stderr
    assert tokens.authenticate(mistyped.stdout.strip())


def test_a_token_from_a_store_of_secrets_can_be_set_again_and_rotated(twinpath, monkeypatch):
    def set_token(secret, line="fleet --role agent --cluster production"):
        monkeypatch.setenv("TWINPATH_TOKEN", secret)
        return twinpath(f"token set {line}")

    old = "a" * 32
    new = "b" * 32
    assert set_token(f"{old}\n").exit_code == 0
    first = Token.objects.get()
    assert tokens.authenticate(old).role == "agent"
    assert first.cluster.name == "production"

    # A token's sockets close when its row goes, so setting it again must keep that row.
    set_token(old)
    set_token(old, "fleet --role agent")
    assert Token.objects.get().pk == first.pk

    for refused, cause in [
        (set_token(""), "set TWINPATH_TOKEN"),
        (set_token("short"), "32 or more"),
        (set_token(f"{new},{new}"), "letters and digits"),
        (set_token(old, "metrics --role viewer"), "fleet already has that secret"),
        (set_token(new, "fleet --role viewer --cluster production"), "only an agent's token"),
    ]:
        assert (refused.exit_code, cause in refused.stderr) == (2, True)
        assert old not in refused.stderr
    assert Token.objects.get().pk == first.pk

    set_token(new)
    assert tokens.authenticate(old) is None
    assert tokens.authenticate(new).role == "agent"
