import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """A function that opens a file. The page may raise no error, and fetch nothing."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 1200}), []
    page.set_default_timeout(100_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda each: each.is_navigation_request() or trouble.append(each.url))
    yield lambda file: page.goto(file.as_uri()) and page
    page.close()
    assert trouble == []
