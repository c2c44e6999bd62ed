"""What torch loads to learn of `--rdzv-backend=rackslice`, whether or not that is then used."""

from collections.abc import Callable
from typing import Any


def handler_factory() -> Callable[[Any], Any]:
    return _create_handler


def _create_handler(parameters: Any) -> Any:
    from rackslice.training._handler import Handler

    return Handler(parameters)
