"""What a build is given of this machine's settings for package registries: addresses, passwords and certificates."""

from __future__ import annotations

import configparser
import netrc
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from pytest_agentbench.redaction import Redactor, Secret, secrets_in
from pytest_agentbench.suite.jail import REGISTRIES

_VARIABLES = re.compile(
    r"PIP_((EXTRA_)?INDEX_URL|NO_INDEX|FIND_LINKS|TRUSTED_HOST|(CLIENT_)?CERT|CONSTRAINT|(DEFAULT_)?TIMEOUT)"
    r"|UV_(.*INDEX.*|FIND_LINKS|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|HTTP_TIMEOUT)|POETRY_(HTTP_BASIC|CERTIFICATES)_.*"
    r"|(?i:NPM_CONFIG_(REGISTRY|CAFILE|STRICT_SSL))|(YARN|COREPACK)_NPM_(REGISTRY.*|(AUTH_)?TOKEN)"
    r"|SSL_CERT_FILE|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
_NPM_LINE = re.compile(r"^[^#;=\n]*(?:registry|_auth\w*|_password|username|cafile|strict-ssl) *=.*", re.M)
_NPM_SECRET = re.compile(r"""(?:_auth\w*|_password) *= *["']?([^\s"']+)""")
_HOST_PATH = re.compile(r"(?:^|(?<=\s)|(?<=cafile=)|(?<=file://))/[^\s/]\S*")
_URL = re.compile(r"""https?://[^\s"',]+""")
_INDEX_URL = re.compile(
    rf"""(?:index[-_]url|registry|find-links|^-[if])["']?[ =:]+["']?({_URL.pattern})""", re.M
)
_PROVIDERS_KEY = re.compile(r"OPENAI|ANTHROPIC|GEMINI|GOOGLE|OPENROUTER|AZURE_OPENAI|^AWS_")


class Registries:
    def __init__(self, project: Path, inputs: Iterable[Path]) -> None:
        """`project` may have an `.npmrc`, and the build's `inputs` may name further registries."""
        self.mounts: dict[str, Path] = {}
        """The host's files that the settings name, such as certificates."""
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        given = dict(_pip_settings(config)) | dict(os.environ)
        variables = {name: value for name, value in given.items() if _VARIABLES.fullmatch(name)}
        self.env = {name: _HOST_PATH.sub(self._mounted, value) for name, value in variables.items()}
        own = os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc"
        npm = "\n".join(line for file in (own, project / ".npmrc") for line in _NPM_LINE.findall(_text(file)))
        npm, uv = re.sub(r"\$\{(\w+)\}", _host_value, npm), _text(config / "uv/uv.toml")
        urls = [url for text in (*variables.values(), npm, uv) for url in _URL.findall(text)]
        urls += [url for file in inputs for url in _INDEX_URL.findall(_text(file))]
        self.hosts = tuple(dict.fromkeys((*REGISTRIES, *filter(None, map(_host_of, urls)))))
        logins = dict(_logins({host.partition(":")[0] for host in self.hosts}))
        self.home = {
            ".npmrc": _HOST_PATH.sub(self._mounted, npm),
            ".config/uv/uv.toml": uv,
            ".netrc": "".join(f"machine {host} login {a} password {b}\n" for host, (a, b) in logins.items()),
        }
        """The text of each file for the build's home."""
        passwords = [*_NPM_SECRET.findall(npm), *(password for _, password in logins.values())]
        found = secrets_in(variables | {"npmrc": npm, "uv.toml": uv})
        self.redactor = Redactor([*found, *(Secret(each, "password") for each in passwords if each)])

    def _mounted(self, found: re.Match[str]) -> str:
        if found[0].startswith("//") or not os.path.exists(found[0]):
            return found[0]
        path = Path(found[0])
        # The pages of an index on the disk link to files beside it.
        shown = path.parent if path.name == "simple" and not Path.home().is_relative_to(path.parent) else path
        self.mounts[f"/agentbench.host{shown}"] = shown
        return f"/agentbench.host{path}"


def _host_value(found: re.Match[str]) -> str:
    return "" if _PROVIDERS_KEY.search(found[1]) else os.environ.get(found[1], "")


def _pip_settings(config: Path) -> Iterator[tuple[str, str]]:
    """Yields the settings of pip's files as its variables."""
    parser = configparser.RawConfigParser()
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", Path.home() / ".pip/pip.conf", config / "pip/pip.conf"]
    with suppress(configparser.Error):
        parser.read([*map(str, files), os.environ.get("PIP_CONFIG_FILE", "")])
    for section in filter(parser.has_section, ("global", "install")):
        for key, value in parser.items(section):
            yield f"PIP_{key.upper().replace('-', '_')}", " ".join(value.split())


def _logins(hosts: set[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    with suppress(OSError, netrc.NetrcParseError):
        known = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
        yield from ((host, (entry[0], entry[2])) for host, entry in known.items() if host in hosts)


def _host_of(url: str) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and re.fullmatch(r"[\w.-]+", parts.hostname):
            return f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    return None


def _text(file: Path | str) -> str:
    return Path(file).read_text(errors="replace") if os.path.isfile(file) else ""
