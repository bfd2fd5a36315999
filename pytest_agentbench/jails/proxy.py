"""The logging proxy behind `jail.allow`."""

from __future__ import annotations

import base64
import ipaddress
import socket
import urllib.request
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import SplitResult, unquote, urlsplit

from pytest_agentbench.jails.port_forward import splice

_MAX_HEAD = 2**16
_WEB_PORTS = (80, 443)
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:", b"host:")


class AllowListProxy:
    """A port forward. A rule with no port means 80 and 443. A rule with `*` never reaches a private address."""

    def __init__(
        self, allow: Sequence[str], log: Callable[[str], None], *, through_host_proxy: bool = False
    ) -> None:
        self._allow = allow
        self._log = log
        self._host_proxies = urllib.request.getproxies() if through_host_proxy else {}

    def __call__(self, inside: socket.socket) -> None:
        received = b""
        while b"\r\n\r\n" not in received:
            data = inside.recv(_MAX_HEAD)
            if not data or len(received) > _MAX_HEAD:
                return
            received += data
        head, _, early = received.partition(b"\r\n\r\n")
        first, *headers = head.split(b"\r\n")
        try:
            method, target, version = first.decode("ascii").split()
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            host, port = (url.hostname or "").rstrip("."), url.port or 80
        except ValueError:
            _refuse(inside, "400 Bad Request", "this is a proxy, and that was not a request for one")
            return
        next_hop = self._host_proxy("https" if method == "CONNECT" else "http", host, port)
        try:
            outside = self._connect(host, port, next_hop)
        except (OSError, UnicodeError) as error:
            self._log(f"failed {host}:{port}: {error}")
            _refuse(inside, "502 Bad Gateway", f"{host}:{port} cannot be reached")
            return
        self._log(f"{'allowed' if outside else 'refused'} {host}:{port}")
        if outside is None:
            _refuse(inside, "403 Forbidden", f"{host}:{port} is not listed under jail.allow")
            return
        with outside:
            if next_hop:
                login = unquote(next_hop.netloc.rpartition("@")[0]).encode()
                kept = [line for line in headers if not line.lower().startswith(_HOP_HEADERS[:3])]
                kept += [b"Proxy-Authorization: Basic " + base64.b64encode(login)] * bool(login)
                early = b"\r\n".join(
                    [first, *kept, *[b"Connection: close"] * (method != "CONNECT"), b"", early]
                )
            elif method == "CONNECT":
                inside.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                path = (url.path or "/") + (f"?{url.query}" if url.query else "")
                start = (
                    f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\nConnection: close"
                )
                kept = [line for line in headers if not line.lower().startswith(_HOP_HEADERS)]
                early = b"\r\n".join([start.encode(), *kept, b"", early])
            outside.sendall(early)
            splice(inside, outside)

    def _host_proxy(self, scheme: str, host: str, port: int) -> SplitResult | None:
        url = self._host_proxies.get(scheme)
        if not url or urllib.request.proxy_bypass(f"{host}:{port}"):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    def _connect(self, host: str, port: int, next_hop: SplitResult | None) -> socket.socket | None:
        rules = [rule for rule in self._allow if _matches(rule, host, port)]
        if not rules:
            return None
        if next_hop:
            host, port, rules = next_hop.hostname or "", next_hop.port or 80, [next_hop.netloc]
        addresses = [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        if all("*" in rule for rule in rules):
            addresses = [address for address in addresses if ipaddress.ip_address(address).is_global]
        for address in addresses:
            try:
                outside = socket.create_connection((address, port), timeout=30)
            except OSError:
                if address == addresses[-1]:
                    raise
            else:
                outside.settimeout(None)
                return outside
        return None


def _matches(rule: str, host: str, port: int) -> bool:
    pattern, _, only = rule.lower().partition(":")
    return fnmatchcase(host, pattern) and (str(port) == only if only else port in _WEB_PORTS)


def _refuse(inside: socket.socket, status: str, why: str) -> None:
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(why) + 1}\r\nConnection: close"
    inside.sendall(f"{head}\r\n\r\n{why}\n".encode())
