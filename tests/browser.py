"""Real Chromium and a real proxy, for tests of the status page. Import the fixtures to use them."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.orders import FAST
from tests.servers import HOST, Server, http_get, require

expect.set_options(timeout=30_000)  # for a busy machine


@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails a test whose pages load anything but pages, or make the browser complain of more than a lost daemon."""
    faults = []

    def check(request):
        if request.resource_type not in ("document", "fetch") or urlsplit(request.url).hostname != HOST:
            faults.append(request.url)

    with browser.new_page(has_touch=True) as page:
        page.on("request", check)
        page.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        yield page
    assert faults == []


def table(page, section):
    """Each row by its first cell, as heading → text."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    headings, *rows = page.locator(f"{section} tr").evaluate_all(cells)
    return {row[0]: dict(zip(headings[1:], row[1:], strict=True)) for row in rows}


def click(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).last.click()


def started(project, top=None, **source):
    daemon = project.configure(top=FAST | (top or {}), **source).start()
    daemon.wait_for("source_up", 1, 120, source="s")
    return daemon


class Nginx(Server):
    """Serves a daemon under /ml/monitor/, as docs/status-page.md shows."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.url = upstream, f"http://{self.address}/ml/monitor"

    def _command(self):
        folders = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        locations = f"location /ml/monitor/ {{ proxy_pass {self.upstream}/; }} location = /up {{ return 200 up; }}"
        site = f"server {{ listen {self.address}; {locations} }}"
        top = "daemon off; master_process off; pid nginx.pid; events {}"
        config = self._write("nginx.conf", f"{top} http {{ access_log off; {folders} {site} }}")
        return [require("nginx"), "-p", self.directory, "-e", "stderr", "-c", config]

    def _ready(self):
        return bool(http_get(f"http://{self.address}/up"))
