from contextlib import ExitStack

import pytest

from tests.support.upstream import KEY, KEY_VARIABLE, Upstream


@pytest.fixture
def provider(project):
    """Starts a synthetic stand-in for a paid provider, whose key the project has."""
    project.env[KEY_VARIABLE] = KEY
    with ExitStack() as stack:
        yield lambda script=None, **options: stack.enter_context(Upstream(script, **options))
