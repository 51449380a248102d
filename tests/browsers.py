"""Headless Chromium and Firefox behind the same few methods. Pages are opened as files."""

import json
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

# A test can ask for `errors` after its page has loaded, since this comes first in the file.
CATCH = "<script>window.errors = []; onerror = message => { errors.push(message) }</script>"
PATIENCE = 120  # seconds, for a busy machine


class Browser:
    def open(self, page, width=1280, height=720, address=""):
        self.count = getattr(self, "count", 0) + 1
        path = self.folder / f"page{self.count}.html"
        path.write_text(page.replace("<head>", f"<head>{CATCH}", 1), encoding="utf-8")
        self.visit(path.as_uri() + address, width, height)
        assert self.js("[innerWidth, innerHeight]") == [width, height]
        self.settle()

    def settle(self):
        self.js("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def text(self, selector):
        return self.js(f"document.querySelector({selector!r}).textContent")

    def texts(self, selector):
        return self.js(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")

    def box(self, selector):
        return self.js(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")

    def click(self, selector):
        box = self.box(selector)
        middle = (box["left"] + box["right"]) / 2, (box["top"] + box["bottom"]) / 2
        self.drag(middle, middle)


class Chromium(Browser):
    def __init__(self, browser, folder):
        self.context, self.folder = browser.new_context(offline=True), folder

    def visit(self, url, width, height):
        for page in self.context.pages:
            page.close()
        self.page = self.context.new_page()
        self.page.set_default_timeout(1000 * PATIENCE)
        self.page.set_viewport_size({"width": width, "height": height})
        self.page.goto(url)

    def js(self, expression):
        return self.page.evaluate(expression)

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        if end != start:
            self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def press(self, key):
        self.page.keyboard.press(key)

    def reload(self):
        self.page.reload()

    def back(self):
        self.page.go_back()

    def zoom(self, factor):
        size = {side: round(length / factor) for side, length in self.page.viewport_size.items()}
        metrics = size | {"deviceScaleFactor": factor, "mobile": False}
        session = self.page.context.new_cdp_session(self.page)
        session.send("Emulation.setDeviceMetricsOverride", metrics)

    def screenshot(self):
        return self.page.screenshot()


class Firefox(Browser):
    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder

    def visit(self, url, width, height):
        self.driver.navigate("about:blank")
        self.driver.set_window_rect(width=width + 200, height=height + 200)
        with self.driver.using_context("chrome"):  # a window cannot be as narrow as a phone
            size = f"flex: none; max-width: {width}px; height: {height}px"
            self.driver.execute_script(f"gBrowser.selectedBrowser.style = {size!r}")
        self.driver.navigate(url)

    def js(self, expression):
        return self.driver.execute_script(
            "return window.eval(arguments[0])", [expression], sandbox=None
        )

    def drag(self, start, end):
        mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*map(round, start)).pointer_down()
        if end != start:
            mouse.pointer_move(*map(round, end), duration=50)
        mouse.pointer_up().perform()

    def press(self, key):
        from marionette_driver.keys import Keys

        key = getattr(Keys, key.replace("Arrow", "").upper(), key)
        self.driver.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()

    def reload(self):
        self.driver.refresh()

    def back(self):
        self.driver.go_back()

    def zoom(self, factor):
        with self.driver.using_context("chrome"):
            self.driver.execute_script(f"gBrowser.selectedBrowser.fullZoom = {factor}")

    def screenshot(self):
        return self.driver.screenshot(format="binary", full=False)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]}")


@contextmanager
def chromium(folder):
    path = program("chromium", "chromium-browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield Chromium(browser, folder)
        browser.close()


@contextmanager
def firefox(folder):
    path = program("firefox-esr", "firefox")
    marionette = pytest.importorskip("marionette_driver.marionette")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    settings = {"marionette.port": port, "network.proxy.type": 0, "network.dns.disabled": True}
    profile = Path(tempfile.mkdtemp(dir=folder))
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(to)});\n" for name, to in settings.items())
    (profile / "user.js").write_text("".join(lines))
    command = [
        path,
        "--headless",
        "--marionette",
        "--remote-allow-system-access",
        "--profile",
        profile,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            driver = marionette.Marionette(port=port, socket_timeout=PATIENCE)
            driver.start_session()
            driver.timeout.script = PATIENCE
            yield Firefox(driver, folder)
            driver.delete_session()
        finally:
            process.kill()
