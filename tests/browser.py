"""Load a rendered site in Chromium, and list its errors."""

import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

PHONE_VIEWPORT = {"width": 390, "height": 700}
LAPTOP_VIEWPORT = {"width": 1024, "height": 768}
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
_LAYOUT_SCRIPT = Path(__file__).with_name("layout_errors.js").read_text()
#: TeX, cross-references, citations or inline code that were not rendered, and NaN.
_UNRENDERED_PATTERN = re.compile(
    r"\\[a-zA-Z]{2,}|\$[^$\s]+\$|\?@|@(fig|tbl|sec|eq)-|\{python\}|\[@|\bnan\b"
)
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


class _QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def open_site(site_directory, viewport):
    """Serve `site_directory`. Yield a Playwright page, the base URL, and a live list of errors."""
    errors = []
    handler = partial(_QuietRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}/"

        def block_external_request(route):
            errors.append(f"external request to {route.request.url}")
            route.abort()

        def record_console_error(message):
            if message.type == "error":
                errors.append(f"{message.location}: {message.text}")

        with sync_playwright() as playwright:
            executable = shutil.which("chromium")
            chromium = playwright.chromium.launch(executable_path=executable, args=_OFFLINE_FLAGS)
            page = chromium.new_page(viewport=viewport)
            page.route(re.compile(f"^(?!{re.escape(base_url)})"), block_external_request)
            page.on("console", record_console_error)
            page.on("pageerror", lambda error: errors.append(f"{page.url}: {error}"))
            yield page, base_url, errors
        server.shutdown()


def find_layout_errors(page):
    """Return a message for each thing that a reader cannot see at the page's current width."""
    return page.evaluate(_LAYOUT_SCRIPT)


def find_site_errors(site_directory):
    """Load every page, check it at three widths, and return a message per error."""
    viewports = [PHONE_VIEWPORT, LAPTOP_VIEWPORT, DESKTOP_VIEWPORT]
    with open_site(site_directory, PHONE_VIEWPORT) as (page, base_url, errors):
        for path in sorted(site_directory.rglob("*.html")):
            name = path.relative_to(site_directory).as_posix()
            page.goto(base_url + name)
            for viewport in viewports:
                page.set_viewport_size(viewport)
                errors += [f"{name} at {viewport['width']}: {e}" for e in find_layout_errors(page)]
            viewports.reverse()  # The next page loads at the last width, which saves a layout.
            page.evaluate("document.querySelectorAll('pre, code').forEach(code => code.remove())")
            if match := _UNRENDERED_PATTERN.search(page.inner_text("body")):
                errors.append(f"{name} shows {match[0]}")
    return errors


def search_site(site_directory, query):
    """Return the relative URLs that the site's search box lists for `query`."""
    with open_site(site_directory, DESKTOP_VIEWPORT) as (page, base_url, _):
        page.goto(base_url)
        page.locator("#quarto-search input").press_sequentially(query)
        links = page.locator(".search-result-link")
        links.first.wait_for()
        return {link.get_attribute("href").partition("?")[0].lstrip("./") for link in links.all()}
