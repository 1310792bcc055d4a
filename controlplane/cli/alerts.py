"""The command here tries the destinations of alerts."""

import time
from typing import Annotated

from typer import Exit, Option, Typer

from controlplane.cli.address import noted_address
from controlplane.cli.bootstrap import load_settings
from twin.errors import InputError
from twin.io.terminal import say

alerts = Typer(name="alerts", help="Try the destinations that alerts are sent to.", no_args_is_help=True)


@alerts.command("test")
def send_test_alert(
    resolve: Annotated[
        bool, Option("--resolve", help="Resolve the test alert, rather than fire it.")
    ] = False,
) -> None:
    """Send a test alert to every destination, and say how each took it. It may page whoever is on call."""
    load_settings()
    from django.conf import settings

    from controlplane.alerts import destinations
    from controlplane.alerts.notices import Notice
    from twin.io.http import FetchError

    recipients = destinations.configured()
    if not recipients:
        raise InputError(
            "alerts have no destination; set TWINPATH_ALERTMANAGER_URL, TWINPATH_NOTIFY_URLS or "
            "TWINPATH_ALERT_WEBHOOK as the control plane has them"
        )
    notice = Notice.for_test(f"{settings.TWINPATH.url or noted_address()}/alerts", time.time())
    if resolve:
        notice = notice.resolved("The test is over.", time.time())

    has_failed = False
    for destination in recipients:
        try:
            destination.send([notice])
        except FetchError as error:
            has_failed = True
            say(f"{destination.name}: failed: {error}")
        else:
            say(f"{destination.name}: delivered")
    if has_failed:
        raise Exit(1)
