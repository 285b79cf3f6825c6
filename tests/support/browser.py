"""Drives headless Chromium over its DevTools pipe, and records what a page logs and requests."""

import base64
import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SETTLED = """new Promise((done) => {
    const check = () => document.body.ariaBusy === "false" && done();
    new MutationObserver(check).observe(document.body, { attributes: true });
    check();
})"""
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *(
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--hide-scrollbars",
        "--remote-debugging-pipe",
    ),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


needs_chromium = pytest.mark.skipif(
    CHROMIUM is None and os.environ.get("CI") != "true", reason="Chromium is not on PATH"
)


class Browser:
    def __init__(self, profile):
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={profile}", "about:blank"]
        # Chromium reads commands from descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.events, self._unread, self._sent, self._session = [], b"", 0, {}
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send("Page.setLifecycleEventsEnabled", enabled=True)

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def send(self, method, **params):
        self._sent += 1
        command = {"id": self._sent, "method": method, "params": params, **self._session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self._sent:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            data = self.process.stdout.read1(1 << 20)
            assert data, "Chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def js(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.js(
            f"Array.from(document.querySelectorAll({json.dumps(selector)}), e => e.textContent.trim())"
        )

    def mouse(self, kind, x, y, **more):
        self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, **more)

    def click(self, x, y, count=1):
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, x, y, button="left", clickCount=count)

    def press(self, key):
        code, text = {"Enter": (13, "\r"), "Tab": (9, ""), " ": (32, " ")}[key]
        for kind in ("keyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)

    def type(self, selector, text):
        """Replace the text in a box, as a user would."""
        self.js(f"document.querySelector({json.dumps(selector)}).select()")
        self.js(f"document.querySelector({json.dumps(selector)}).focus()")
        self.send("Input.insertText", text=text)

    def activate(self, selector):
        """Use a link or a button from the keyboard."""
        self.js(f"document.querySelector({json.dumps(selector)}).focus()")
        self.press("Enter")

    def select(self, menu, index):
        change = "dispatchEvent(new Event('change', {bubbles: true}))"
        self.js(f"Object.assign(byId('{menu}'), {{selectedIndex: {index}}}).{change}")

    def centre_of(self, selector):
        """Scroll part of a chart into view, and return its place."""
        return self.js(
            f"""(() => {{
                const found = document.querySelector({json.dumps(selector)});
                found.closest('.chart').scrollIntoView({{block: 'center'}});
                const box = found.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2];
            }})()"""
        )

    def trace(self, chart, name):
        return self.js(f"byId('{chart}').data?.find(trace => trace.name === {json.dumps(name)})")

    def resize(self, width, height=900, scale=1):
        sizes = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.send("Emulation.setDeviceMetricsOverride", **sizes, mobile=width < 600)

    def visit(self, path):
        self.events.clear()
        loader = self.send("Page.navigate", url=path if isinstance(path, str) else path.as_uri())["loaderId"]
        while ("load", loader) not in ((e["name"], e["loaderId"]) for e in self._of("Page.lifecycleEvent")):
            self.events.append(self._receive())

    def open(self, path, width=1366):
        """Load a report or a URL, and wait until its charts are drawn."""
        self.resize(width)
        self.visit(path)
        self.settle()

    def settle(self):
        if not self.errors():
            self.js(SETTLED)

    def _of(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def errors(self):
        """Exceptions, and whatever the console shows as an error or a warning."""
        return [
            *self._of("Runtime.exceptionThrown"),
            *(call for call in self._of("Runtime.consoleAPICalled") if call["type"] in ("error", "warning")),
            *(log for log in self._of("Log.entryAdded") if log["entry"]["level"] in ("error", "warning")),
        ]

    def requests(self):
        urls = (event["request"]["url"] for event in self._of("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    def screenshot(self, path, top=0, height=None):
        width, whole = self.js("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": top, "width": width, "height": height or whole - top, "scale": 1}
        shot = self.send("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))
