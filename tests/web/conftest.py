import pytest
from browser import CHROMIUM, Browser


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    assert CHROMIUM, "CI must have Chromium on PATH"
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
