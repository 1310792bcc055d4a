"""Figures as people read them. Unknown is a dash, never a zero."""

UNKNOWN = "-"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value < 0.9995:
        return f"{value * 1e3:.3g} ms" if value >= 1e-4 else "0 ms"
    return f"{value:.3g} s" if value < 100 else f"{value:,.0f} s"


def size(value: float | None, per: str = "") -> str:
    if value is None:
        return UNKNOWN
    for prefix in ("", "k", "M", "G", "T"):
        if value < 999.5:
            return f"{value:.3g} {prefix}B{per}"
        value /= 1000
    return f"{value:,.2f} PB{per}"


def number(value: float | None, digits: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def share(part: float | None, whole: float | None = 1) -> str:
    return f"{part / whole:.1%}" if whole and part is not None else UNKNOWN
