"""Fixtures and helpers for the tests of the HTML pages in Chromium and Firefox."""

import itertools
import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
TIMEOUT_SECONDS = 30
PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}
PROJECTOR = {"viewport": {"width": 1024, "height": 768}}
A4_CONTENT_WIDTH = 680  # In CSS pixels, within the margins of the style sheet.

# Returns the formulas, cells and figures that extend beyond the page or the box that contains them.
FIND_CUT_ELEMENTS = """() => [...document.querySelectorAll("math, th, td, .chart, .legend, dd")]
  .filter((element) => {
    const box = element.getBoundingClientRect();
    const parent = element.closest(".table, .equations, main, body").getBoundingClientRect();
    const right = Math.min(parent.right, document.documentElement.clientWidth);
    return box.width && (box.left < parent.left - 1 || box.right > right + 1);
  })
  .map((element) => element.textContent)"""


@pytest.fixture(scope="module")
def open_page():
    """Opens a URL in one shared browser. On teardown, assert that no page logged or fetched anything else."""
    if not CHROMIUM:
        pytest.skip("needs chromium")
    events = []
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)

        def open_url(url, device=PROJECTOR):
            page = browser.new_context(**device).new_page()
            page.set_default_timeout(1000 * TIMEOUT_SECONDS)
            page.on("console", lambda log: "ERR_FAILED" in log.text or events.append(log.text))
            page.on("pageerror", events.append)
            page.on("request", lambda r: r.url.startswith((url, "data:", "blob:")) or events.append(r.url))
            page.goto(url)
            return page

        yield open_url
        browser.close()
    assert events == []


def parse_number(text):
    numerator, _, denominator = text.replace("−", "-").partition("/")
    return float(numerator) / float(denominator or 1)


def read_summary(page):
    names, values = (page.locator(f".summary {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def read_rows(table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return table.locator("tbody tr").evaluate_all(script)


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def get_legend_labels(page):
    return page.locator("#plot .legend > span").all_inner_texts()


def convert_pdf_to_text(page):
    """Return the text of each A4 sheet."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    process = subprocess.run(
        ["pdftotext", "-", "-"], input=page.pdf(format="A4"), capture_output=True, check=True
    )
    return process.stdout.decode().split("\f")[:-1]


@contextmanager
def start_firefox(profile_directory):
    """Yield a function that sends one command of Marionette, Firefox's automation protocol."""
    if not FIREFOX:
        pytest.skip("needs firefox-esr")
    (profile_directory / "user.js").write_text('user_pref("marionette.port", 0);')
    command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile_directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_path, deadline = profile_directory / "MarionetteActivePort", time.time() + TIMEOUT_SECONDS
            while not (port_path.exists() and port_path.read_text()):
                assert process.poll() is None and time.time() < deadline, "Firefox did not start"
                time.sleep(0.05)
            address = "127.0.0.1", int(port_path.read_text())
            with (
                socket.create_connection(address, TIMEOUT_SECONDS) as connection,
                connection.makefile("rb") as stream,
            ):

                def receive_message():
                    length = b"".join(itertools.takewhile(bytes.isdigit, iter(lambda: stream.read(1), b"")))
                    return json.loads(stream.read(int(length)))

                def send_command(name, **parameters):
                    message = json.dumps([0, 0, f"WebDriver:{name}", parameters]).encode()
                    connection.sendall(b"%d:%b" % (len(message), message))
                    _, _, error, result = receive_message()
                    assert not error, error
                    return result.get("value")

                receive_message()
                send_command("NewSession")
                yield send_command
        finally:
            process.terminate()
