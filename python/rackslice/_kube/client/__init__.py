"""Talking to the API server: calls, watches, writes, Events and the Lease."""

from typing import Any

Json = dict[str, Any]
