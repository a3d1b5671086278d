import contextlib
import shutil
import threading

import pytest
from playwright.async_api import async_playwright, expect

from rollproof.report.viewer import write_report
from rollproof.report.viewer.server import open_server


@pytest.fixture
async def page():
    """Fails the test if the page logs an error, or asks for anything but the address that it was opened at."""
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, problems, requests = await browser.new_page(), [], []
        page.allowed = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        await browser.close()
    assert problems == []
    assert [url for url in requests if not url.startswith(tuple(page.allowed))] == []


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(run):
            server = stack.enter_context(open_server(run))
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}/"

        yield start


@pytest.fixture
def show(page, serve):
    """Opens a run, from its file or from the server. Returns a function that goes to another fragment."""

    async def start(run, fragment="", served=False, **options):
        address = serve(run) if served else write_report(run, **options).as_uri()
        page.allowed.append(address)

        async def go(fragment):
            await page.goto("about:blank")
            await page.goto(f"{address}#{fragment}")
            await page.wait_for_selector("main[aria-busy=false]")

        await go(fragment)
        return go

    return start
