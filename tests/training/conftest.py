"""A site for each test that runs torch."""

import os
from contextlib import ExitStack

import pytest

from tests.training.site import Site, why_unavailable


@pytest.fixture
def new_site(tmp_path_factory):
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with ExitStack() as stack:

        def make(racks, nodes, **policy):
            # A short path, since it holds Unix sockets.
            site = stack.enter_context(Site(tmp_path_factory.mktemp("s"), racks, nodes, **policy))
            stack.callback(lambda: print(site.describe()))
            return site

        yield make
