"""The check that a page can be read on a phone."""

PHONE = {"width": 390, "height": 844}
_MISFITS = """() => {
    const MIN_FONT_PX = 11;
    const MIN_CELL_PX = 56;
    const width = document.documentElement.clientWidth;
    const misfits = document.documentElement.scrollWidth > width ? ["the page scrolls sideways"] : [];
    for (const element of document.querySelectorAll("body *:not(.plot *, .dash-dropdown *)")) {
        const box = element.getBoundingClientRect();
        if (box.width <= 1 || !element.checkVisibility({opacityProperty: true})) continue;
        const text = element.textContent.trim();
        const style = getComputedStyle(element);
        const note = (what) => misfits.push(`${element.localName} "${text.slice(0, 40)}" ${what}`);
        if (text && (box.left < 0 || box.right > width + 1)) note("is off the screen");
        if (text && parseFloat(style.fontSize) < MIN_FONT_PX) note("is too small");
        if (element.matches(".table") && element.scrollWidth > element.clientWidth + 1) note("is cut off");
        if (element.matches("td") && text.length > 20 && box.width < MIN_CELL_PX) note("is squeezed");
    }
    return misfits.slice(0, 5);
}"""


def phone_misfits(page):
    """Return what does not fit when the page is as narrow as a phone."""
    before = page.viewport_size
    page.set_viewport_size(PHONE)
    misfits = page.evaluate(_MISFITS)
    page.set_viewport_size(before)
    return misfits
