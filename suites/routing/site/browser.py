"""`browser.py serve` keeps one Chromium open. `browser.py ACTION ARGUMENT...` acts in it and prints the page."""

import json
import os
import socket
import sys

ADDRESS = ("127.0.0.1", 8001)
# Chromium speaks the DevTools protocol on descriptors 3 and 4. The jail is its sandbox.
CHROMIUM = """exec chromium --headless --no-sandbox --no-zygote --disable-gpu --disable-background-networking \
--user-data-dir=/tmp/profile --remote-debugging-pipe about:blank 3<&0 4>&1 >/dev/null 2>&1"""
PAGE = """document.body.innerText + '\\nFields: ' + [...document.querySelectorAll('input')]
    .map(field => `${field.name}=${JSON.stringify(field.value)}`).join(' ')"""
FIND = "[...document.querySelectorAll('%s')].find(each => (each.innerText || each.name) === %s)"


class Browser:
    def __init__(self):
        import subprocess

        self.process = subprocess.Popen(CHROMIUM, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.session, self.events = {}, []
        downloads = os.path.abspath("downloads")
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=downloads, eventsEnabled=True)
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        self.call("Page.enable")

    def receive(self):
        message = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            message += byte or sys.exit("Chromium has ended")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.process.stdin.fileno(), json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self.receive()):
            pass
        if "error" in reply:
            raise ValueError(reply["error"]["message"])
        return reply["result"]

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, userGesture=True)["result"]

    def find(self, selector, name):
        element = FIND % (selector, json.dumps(name))
        if "objectId" not in self.evaluate(element):
            raise ValueError(f"this page has no {name!r}")
        return element

    def wait_for_page_or_download(self):
        while not any(
            event.get("method") == "Page.loadEventFired"
            or event.get("params", {}).get("state") == "completed"
            for event in self.events
        ):
            self.receive()

    def act(self, action, name, value=""):
        self.events.clear()
        if action == "visit":
            self.call("Page.navigate", url=f"http://127.0.0.1:8000/{name.partition('#')[0].lstrip('/')}")
            self.wait_for_page_or_download()
        elif action == "click":
            self.evaluate(self.find("a, button", name) + ".click()")
            self.wait_for_page_or_download()
        elif action == "fill":
            self.evaluate(f"{self.find('input', name)}.value = {json.dumps(value)}")
        elif value in os.listdir():
            field = self.evaluate(self.find("input", name))["objectId"]
            self.call("DOM.setFileInputFiles", files=[os.path.abspath(value)], objectId=field)
        else:
            raise ValueError(f"there is no file {value!r}")
        return self.evaluate(PAGE)["value"]


def serve(browser):
    server = socket.create_server(ADDRESS)
    while True:
        with server.accept()[0] as client:
            if request := client.makefile().readline():
                try:
                    page = browser.act(*json.loads(request))
                except ValueError as error:
                    page = f"Error: {error}"
                client.sendall(page.encode())


if sys.argv[1] == "serve":
    serve(Browser())
with socket.create_connection(ADDRESS) as line:
    line.sendall(json.dumps(sys.argv[1:]).encode() + b"\n")
    print(line.makefile().read())
