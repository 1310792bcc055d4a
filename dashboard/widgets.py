"""The building blocks of a page. Text is always a child of a component, so it is never read as markup."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

from dash import dcc, html

from twin.units import UNKNOWN

Tone = Literal["good", "bad", "unknown"]

BADGE_TOOLTIPS = {
    "simulated": "These figures come from the twin, not from hardware.",
    "emulated": "These figures come from emulated engines that the twin times, not from GPUs.",
    "estimated": "These figures are calculated from a model, not measured.",
    "measured": "Agents on real hosts reported these figures.",
    "steered": "A gateway, a probe or a twin agent follows this cluster's plans.",
    "observed": "Nothing follows this cluster's plans, so its policy and drains are only advice.",
}


def heading(title: str, *beside: Any, lead: str = "") -> html.Div:
    """Return a page's title, with a sentence of introduction after it and any controls at the right."""
    return html.Div([html.H1(title), html.Small(lead), row(*beside)], className="heading")


def card(title: str, *children: Any, note: str = "", basis: str = "", **props: Any) -> html.Section:
    """Return a titled panel. The basis says where its figures come from, such as `simulated`."""
    caption: list[Any] = [html.H2(title)]
    if basis:
        caption.append(badge(basis))
    caption.append(html.Small(note))
    return html.Section([html.Div(caption, className="caption"), *children], **props)


def badge(word: str, **props: Any) -> html.Span:
    return html.Span(**badge_props(word), **props)


def badge_props(word: str) -> dict[str, Any]:
    return {"children": word, "className": f"badge {word}", "title": BADGE_TOOLTIPS.get(word)}


def indicator(text: str, tone: Tone, *, wrap: bool = True) -> html.Span:
    """Return text behind a status mark. The marks differ in shape as well as in colour."""
    classes = f"indicator {tone}" if wrap else f"indicator {tone} nowrap"
    return html.Span(text, className=classes)


def nowrap(*children: Any) -> html.Span:
    """Keep the children on one line."""
    return html.Span(list(children), className="nowrap")


def grid(*children: Any, kind: Literal["halves", "thirds", "quarters", "fields"] = "halves") -> html.Div:
    return html.Div(list(children), className=f"grid {kind}")


def row(*children: Any) -> html.Div:
    """Lay out the children from left to right, leaving out any that is None."""
    return html.Div([child for child in children if child is not None], className="row")


def stack(*children: Any, **props: Any) -> html.Div:
    """Lay out the children from top to bottom."""
    return html.Div(list(children), className="stack", **props)


def empty_state(title: str, *children: Any) -> html.Div:
    """Return the panel for a page that has nothing to show. The children say what the user can do."""
    return html.Div([html.H2(title), *children], className="empty")


def placeholder(text: str) -> html.Div:
    """Return a quiet line that stands where a card's content would be."""
    return html.Div(text, className="placeholder")


def nav_link(label: str, href: str, *, current: bool) -> dcc.Link:
    return dcc.Link(label, href=href, className="current" if current else "")


def copyable(text: str) -> html.Div:
    """Return a command or a secret in a fixed-width font, with a button that copies it."""
    return html.Div([html.Pre(text), dcc.Clipboard(content=text, title="Copy")], className="copyable")


def bullets(lines: Iterable[str]) -> html.Ul:
    return html.Ul([html.Li(capitalised(line)) for line in lines])


def capitalised(line: str) -> str:
    """Capitalise a line, unless it starts with a name such as `keep_in` or `prefill-0`."""
    first_word = line.partition(" ")[0].removesuffix("'s")
    if not first_word.isalpha():
        return line
    return line[:1].upper() + line[1:]


def format_time(at: float | datetime | None) -> str:
    """Format a Unix time or a datetime in UTC, to the second."""
    if at is None:
        return UNKNOWN
    if not isinstance(at, datetime):
        at = datetime.fromtimestamp(at, UTC)
    return f"{at:%Y-%m-%d %H:%M:%S}"
