"""Playwright helpers for page tests."""

from pathlib import Path

from playwright.sync_api import Browser, Page, expect

from e2e.components import check_condition

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1200, "height": 900}, {"width": 375, "height": 740}


def open_page(browser: Browser, url: str, name: str, directory: Path) -> Page:
    """Open `url` and save screenshots in desktop and phone viewports, light and dark."""
    page, errors, requests = browser.new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install()
    page.goto(url)
    check_condition(
        not errors and requests == [url], f"{name}: one request, no errors {errors or ''}"
    )
    fits = True
    for size, scheme, label in (
        (PHONE_VIEWPORT, "dark", "phone"),
        (PHONE_VIEWPORT, "light", "phone-light"),
        (DESKTOP_VIEWPORT, "dark", "dark"),
        (DESKTOP_VIEWPORT, "light", ""),
    ):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=directory / f"{name}-{label or scheme}.png", full_page=True)
        fits &= page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    check_condition(fits, f"{name}: no horizontal overflow")
    return page


def check_text_visible(page: Page, selector: str, expected_text: str, description: str) -> None:
    expect(page.locator(selector)).to_contain_text(expected_text, use_inner_text=True)
    expect(page.locator(selector)).to_be_visible()
    check_condition(True, description)
