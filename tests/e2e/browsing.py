"""The tests that use a browser share these steps."""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
