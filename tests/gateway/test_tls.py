import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

REPLY = {
    "choices": [{"message": {"role": "assistant", "content": "Over TLS"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 2},
}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append(self.headers)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("set-cookie", "cell=first")
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode())


@pytest.fixture
def provider(tmp_path):
    """Its certificate is its own, and for the name localhost alone."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "openssl req -x509 -nodes -newkey ed25519 -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.certificate, server.received = certificate, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_trusted_provider_is_asked_and_gets_no_cookie_back(bench, provider, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(provider.certificate))
    _, cell = bench.paid(base_url=f"https://localhost:{provider.server_port}/v1")
    assert [cell.say(), cell.say()] == ["Over TLS"] * 2
    assert [headers["cookie"] for headers in provider.received] == [None, None]


@pytest.mark.parametrize(("host", "trusted"), [("localhost", False), ("127.0.0.1", True)])
def test_unknown_or_misnamed_certificate_gets_no_key(bench, provider, monkeypatch, host, trusted):
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(provider.certificate))
    _, cell = bench.paid(base_url=f"https://{host}:{provider.server_port}/v1")
    assert "certificate verify failed" in cell.ask().text
    assert provider.received == []
    assert {(row.state, row.cost) for row in cell.rows} == {("settled", 0)}


def test_authority_in_the_systems_store_is_trusted(bench, provider, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    store = ssl.get_default_verify_paths()._replace(openssl_cafile=str(provider.certificate))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: store)
    _, cell = bench.paid(base_url=f"https://localhost:{provider.server_port}/v1")
    assert cell.say() == "Over TLS"
