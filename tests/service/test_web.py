"""The listening sockets of the controllers."""

import socket
from unittest.mock import Mock

import pytest

from rackslice._service.web import listen


@pytest.mark.parametrize(("has_ipv6", "family"), [(True, socket.AF_INET6), (False, socket.AF_INET)])
def test_no_host_means_ipv6_too(monkeypatch, has_ipv6, family):
    # Tests bind to loopback only.
    monkeypatch.setattr(socket, "create_server", create := Mock())
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: has_ipv6)
    listen(("", 8080))
    assert create.call_args.kwargs.items() >= {"family": family, "dualstack_ipv6": has_ipv6}.items()
