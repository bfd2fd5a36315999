"""An arm's `http`: how to reach a service, what to send it, and where its answer is."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_agentbench.errors import suggest
from pytest_agentbench.suite.fields import Command, Json, Section, Text, Url

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath

PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")
PORT = re.compile(r"\$PORT\b|\$\{PORT\}")
_NAMES = ("prompt", "messages", "system", "cell", "task", "trial", "turn", "seed")


def _known_placeholders(value: object) -> object:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _known_placeholders(item)
    for name in PLACEHOLDER.findall(value) if isinstance(value, str) else ():
        if name not in _NAMES:
            raise ValueError(f"there is no {{{{ {name} }}}}. {suggest(name, _NAMES)}")
    return value


def json_path(text: str) -> JSONPath | CompoundJSONPath:
    """Compiles a JSONPath, or plain steps such as `choices.0.text`."""
    import jsonpath

    if not re.search(r"""['"*?]|\[.*[:,].*\]|\.\.""", text):
        steps = re.findall(r"[^.\[\]]+", text.removeprefix("$"))
        text = "$" + "".join(f"[{int(s) if re.fullmatch(r'-?[0-9]+', s) else json.dumps(s)}]" for s in steps)
    try:
        return jsonpath.compile(text)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"this is no JSONPath: {error.args[0]}. Write it like $.choices[0].text") from None


def _path(text: str) -> str:
    json_path(text)
    return text


_Filled = AfterValidator(_known_placeholders)


class HttpService(Section):
    """A service that answers each turn's prompt in one request."""

    url: Annotated[Url, _Filled] = Field(
        description="Where each turn is sent. With `start`, it may hold `$PORT`."
    )
    start: Command | None = Field(
        default=None,
        description="Starts it in the jail for each cell, with `$PORT` and the gateway's variables.",
    )
    method: Literal["POST", "PUT", "GET"] = Field(default="POST", description="`POST`, `PUT` or `GET`.")
    headers: Annotated[dict[Text, Text], _Filled] = Field(
        default={}, description="Sent with each request. `${NAME}` is a variable of the host."
    )
    body: Annotated[Json, _Filled] = Field(
        default=None, description='Sent as JSON. Default: `{message: "{{ prompt }}"}`, or none with `GET`.'
    )
    answer: Annotated[Text, AfterValidator(_path)] | None = Field(
        default=None,
        description="A JSONPath to the answer in the reply or in each event, such as `choices[0].text`. Default: all.",
    )

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if PORT.search(self.url) and not self.start:
            raise ValueError("$PORT is for a service that 'start' starts. Add that, or write the port")
        if self.start and not re.match(r"http://(127\.0\.0\.1|localhost):[\d$]", self.url):
            raise ValueError("a service that 'start' starts is at http://127.0.0.1:$PORT. Correct 'url'")
        if not self.uses("prompt") and not self.uses("messages"):
            raise ValueError("the service would never get the prompt. Put {{ prompt }} in 'body' or 'url'")
        return self

    @property
    def sent_body(self) -> object:
        """`body`, or its default."""
        return {"message": "{{ prompt }}"} if self.body is None and self.method != "GET" else self.body

    def uses(self, name: str) -> bool:
        """Whether the request holds this placeholder."""
        return name in PLACEHOLDER.findall(str([self.url, self.headers, self.sent_body]))
