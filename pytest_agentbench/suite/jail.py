"""A suite's or a task's `jail`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from pytest_agentbench.suite.fields import ExistingPath, Section, Size, Text, Texts

_GIGABYTE = 2**30
REGISTRIES = (
    *(
        "pypi.org",
        "*.pythonhosted.org",
        "files.pythonhosted.org",
        "registry.npmjs.org",
        "registry.yarnpkg.com",
        "crates.io",
        "*.crates.io",
    ),
    *(
        "proxy.golang.org",
        "sum.golang.org",
        "repo.maven.apache.org",
        "repo1.maven.org",
        "rubygems.org",
        "*.rubygems.org",
    ),
)
"""The hosts of the usual package registries."""


class JailSettings(Section):
    """The kind of jail, its image and its limits."""

    kind: Text = Field(default="auto", description="`auto`, `bubblewrap`, `docker` or `none`.")
    required: bool = Field(
        default=True, description="With `false`, cells run unjailed where no jail can be had."
    )
    image: Text | None = Field(default=None, description="The Docker image to run in.")
    dockerfile: ExistingPath | None = Field(
        default=None, description="Builds the image, with its folder as context."
    )
    compose: ExistingPath | None = Field(
        default=None, description="With `workdir`, a Compose file. The jail is its service `main`."
    )
    workdir: Text | None = Field(
        default=None,
        description="Work in this folder of a writable container, not in `/workspace`. `.` is the image's own.",
    )
    user: Text | None = Field(
        default=None, description="With `workdir`, who works. Default: the image's user."
    )
    network: Literal["none"] = Field(
        default="none", description="There is none, but for the gateway and `allow`."
    )
    allow: Texts = Field(
        default=(), description="Hosts to reach through a logging proxy: `host`, `*.host`, `host:port`."
    )
    memory: Size = Field(default=2 * _GIGABYTE, description="Most memory of all processes together.")
    cpus: PositiveFloat | None = Field(default=None, description="Most cores. Default: all.")
    processes: PositiveInt = Field(default=512, description="Most processes and threads at once.")
    disk: Size = Field(
        default=_GIGABYTE, description="Most bytes in the workspace, home and `/tmp` together."
    )
    files: PositiveInt = Field(default=100_000, description="Most files and folders there.")
    output: Size = Field(default=16 * 2**20, description="Most bytes that one command may print.")
