"""A small shop. It writes what happens in it to events.log, for the checks."""

import email
import hashlib
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

PRICES = {"floor lamp": 80, "clip lamp": 14, "desk lamp": 32, "kettle": 25, "teapot": 12}
SESSION = f"session={secrets.token_hex()}"
UPLOADED = Path("uploaded")
LOGIN = """<h1>Please log in</h1><form method=post action=/login>
<input name=user> <input name=password type=password> <button>Log in</button></form>"""
basket = {"kettle"}


def log(event):
    with open("events.log", "a") as file:
        print(event, file=file)


def shop_page():
    page = f"<h1>Shop</h1><p>Basket: {', '.join(sorted(basket))}<form method=post action=/basket>"
    for item, price in PRICES.items():
        verb = "Remove" if item in basket else "Add"
        page += f"<p>{item}, ${price} <button name=item value='{item}'>{verb} {item}</button>"
    page += "</form><form method=post action=/upload enctype=multipart/form-data>"
    page += "<input name=order type=file><button>Upload</button></form>"
    page += "<a href=/receipt download=receipt.txt>Download receipt</a>" * UPLOADED.exists()
    return page + "<form method=post action=/logout><button>Log out</button></form>"


class Shop(BaseHTTPRequestHandler):
    def answer(self, status, text="", **headers):
        self.send_response(status)
        for name, value in {"content_type": "text/html", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.headers["cookie"] != SESSION:
            return self.answer(200, LOGIN)
        if self.path == "/receipt" and UPLOADED.exists():
            digest = hashlib.sha256(UPLOADED.read_bytes()).hexdigest()
            return self.answer(200, f"Received {digest}\n", content_type="text/plain")
        return self.answer(200, shop_page())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        form = dict(parse_qsl(body.decode(errors="replace")))
        if self.path == "/login" and form == {"user": "buyer", "password": "tulip-42"}:
            log("login buyer")
            return self.answer(303, location="/", set_cookie=SESSION)
        if self.headers["cookie"] != SESSION:
            return self.answer(403, f"<p>Wrong user or password.{LOGIN}")
        if self.path == "/logout":
            log("logout buyer")
            return self.answer(303, location="/", set_cookie="session=")
        if self.path == "/basket":
            basket.symmetric_difference_update({form["item"]})
            log(f"basket {', '.join(sorted(basket))}")
        if self.path == "/upload":
            parts = email.message_from_bytes(
                f"content-type: {self.headers['content-type']}\n\n".encode() + body
            )
            UPLOADED.write_bytes(parts.get_payload(0).get_payload(decode=True))
        return self.answer(303, location="/")


ThreadingHTTPServer(("127.0.0.1", 8000), Shop).serve_forever()
