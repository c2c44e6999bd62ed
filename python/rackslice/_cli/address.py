"""Options whose value is HOST:PORT."""

import re

import click

Address = tuple[str, int]


def read_address(_: click.Context, __: click.Parameter, text: str | None) -> Address | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 65536):
        raise click.BadParameter(f"expected HOST:PORT, not {text!r}")
    return host.strip("[]"), int(port)
