"""The progress bar of a simulation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

_STEPS = 1000


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Yields what to tell the share that is done. Only a terminal shows it."""
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        length=_STEPS, label="Simulating", file=sys.stderr, hidden=hidden
    ) as bar:
        yield lambda share: bar.update(round(share * _STEPS) - bar.pos)
