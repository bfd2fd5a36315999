"""A package registry on loopback, with a package `wordlib` of each version that a test asks for."""

import base64
import io
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# As `python -m venv` and pip would do it, in a fraction of their time.
BUILD = """python3 -m venv --without-pip .venv && .venv/bin/python -c '
import io, os, sysconfig, urllib.request, zipfile
url = os.environ["PIP_INDEX_URL"] + "/wordlib-" + open("lock").read().strip() + "-py3-none-any.whl"
zipfile.ZipFile(io.BytesIO(urllib.request.urlopen(url).read())).extractall(sysconfig.get_path("purelib"))
'"""


def wheel(version):
    """The module's `WORD` is the version."""
    info = f"wordlib-{version}.dist-info"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("wordlib.py", f"WORD = {version!r}\n")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: wordlib\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()


@contextmanager
def registry(login=None):
    """Yields its address, and the list of the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            known = (
                not login
                or self.headers["authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}"
            )
            name = self.path.rpartition("/")[2]
            body = (
                wheel(name.split("-")[1]) if name else b'<a href="/wordlib-1.0-py3-none-any.whl">wordlib</a>'
            )
            self.send_response(200 if known else 401)
            self.send_header("content-type", "text/html")
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()
