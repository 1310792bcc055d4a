"""These tests follow the loop that `twinpath up` runs: twin agent, socket, tick, plan and page."""

import re
import signal
import socket
from datetime import datetime

import psutil
from playwright.sync_api import expect

from benchmarks.stack import eventually, http_get


def printed_link(process):
    return eventually(lambda: re.search(r"http://\S+/login/\S+", process.log.read_text()))[0]


def test_an_overload_is_seen_rehearsed_and_cured_in_the_browser(stack, page):
    link = printed_link(stack.start_web("up", "twinpath", "up"))
    api = stack.client(stack.token("viewer"))

    def status_once(check, within_s=90):
        def read():
            status = api.get("clusters/demo/status").json()
            is_reporting = status["at"] and status["read_backlog_s"]["prefill"] is not None
            return status if is_reporting and check(status) else None

        return eventually(read, within_s)

    page.goto(link)
    page.get_by_role("link", name="demo").click()
    expect(page.locator("#basis")).to_have_text("simulated")
    expect(page.locator("#mode")).to_have_text("steered")
    steady = status_once(lambda status: status["read_bytes_per_s"]["decode"] > 1e10)
    backlog_s = steady["read_backlog_s"]["prefill"]

    def is_overloaded(figures):
        return (
            figures["read_bytes_per_s"]["decode"] == 0
            and figures["read_backlog_s"]["prefill"] >= 5 * backlog_s
        )

    page.click("#policy-prefill-only")
    status_once(is_overloaded)
    switch, _ = api.get("clusters/demo/policy/revisions").json()["items"]
    switched_at = datetime.fromisoformat(switch["at"]).timestamp()
    since = api.get("clusters/demo/telemetry", params={"since": switched_at}).json()["points"]
    assert next(filter(is_overloaded, since))["at"] - switched_at <= 10  # by the samples' own clock
    expect(page.locator("#tiles")).to_contain_text("0% through decode")

    page.get_by_role("link", name="Fleet").click()  # where someone who is paged begins
    expect(page.locator("main")).to_contain_text("storage NICs on prefill are saturated")
    page.get_by_role("link", name="demo", exact=True).click()
    page.get_by_role("link", name="Try dualpath in the twin").click()
    expect(page.locator("#rehearsal")).to_contain_text("After, with dualpath")
    expect(page.locator("#diff")).to_contain_text("second_path")
    page.get_by_role("button", name="Apply with a guard").click()
    expect(page.locator("#policy-dualpath")).to_have_attribute("aria-pressed", "true")
    status_once(lambda status: status["read_backlog_s"]["prefill"] < 2 * backlog_s)
    changes = [entry["after"] for entry in api.get("audit").json()["items"] if "policy" in entry["action"]]
    assert [change["preset"] for change in changes[:2]] == ["dualpath", "prefill-only"]


def test_ctrl_c_stops_every_child_and_a_restart_keeps_the_data(stack):
    up = stack.start_web("up", "twinpath", "up")
    link = printed_link(up)
    api = stack.client(stack.token("operator"))
    assert http_get(stack.urls[0]).headers["Location"].startswith("/login")
    visits = [http_get(link) for _ in range(2)]
    assert ["twinpath_session" in visit.cookies for visit in visits] == [True, False]
    api.put("clusters/demo/policy", json={"preset": "stock"}).raise_for_status()
    family = up.family()
    listening = {each.laddr.ip for member in family for each in member.net_connections() if not each.raddr}
    assert listening == {"127.0.0.1"}

    up.popen.send_signal(signal.SIGINT)
    assert up.popen.wait(60) == 0
    assert len(family) > 4
    _, still_alive = psutil.wait_procs(family, timeout=0)
    assert not still_alive
    assert "Traceback" not in up.log.read_text()

    up.start()
    stack.wait_until_ready()
    assert api.get("clusters/demo/policy").json() == {"preset": "stock"}


def test_a_taken_port_is_named(stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = stack.run("up", "--port", port)
    assert result.returncode == 2
    assert f"cannot listen on port {port}" in result.stderr
