"""Kubernetes Events. They are advice: none is retried, and none delays the controller."""

import contextlib
import queue
import threading
import time
from datetime import UTC, datetime, timedelta

from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError
from rackslice._reconcile.work import Notice

# These describe a state, and are told on every turn for as long as it lasts.
_STANDING = frozenset(
    ("Waiting", "Requeued", "InvalidWorkload", "CannotGrow", "WriteFailed", "Braked", "Unanswered")
)
_REPEAT_S = 600
_REWORD_S = 10
_BACKLOG = 10_000


def timestamp(*, after_s: float = 0) -> str:
    return (datetime.now(UTC) + timedelta(seconds=after_s)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Events:
    """Sends from a thread of its own."""

    def __init__(self, api: Api, identity: str) -> None:
        self._api = api
        self._identity = identity
        self._outbox: queue.Queue[Json] = queue.Queue(_BACKLOG)
        self._told: dict[tuple[str, str], tuple[str, float]] = {}
        threading.Thread(target=self._send_forever, daemon=True).start()

    def is_news(self, notice: Notice, uid: str) -> bool:
        """Whether to tell the object with this UID. If so, it counts as told."""
        if notice.reason not in _STANDING:
            return True
        now = time.monotonic()
        if told := self._told.get((uid, notice.reason)):
            message, then = told
            if now - then < (_REPEAT_S if message == notice.message else _REWORD_S):
                return False
        self._told[uid, notice.reason] = notice.message, now
        return True

    def forget_old(self) -> None:
        oldest = time.monotonic() - _REPEAT_S
        self._told = {key: told for key, told in self._told.items() if told[1] > oldest}

    def send(self, notice: Notice, reference: Json) -> None:
        event = {
            "metadata": {"name": f"{reference['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": reference,
            "type": "Warning" if notice.warning else "Normal",
            "reason": notice.reason,
            "message": notice.message[:1000],
            "source": {"component": "rackslice"},
            "reportingComponent": "rackslice",
            "reportingInstance": self._identity,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
            "count": 1,
        }
        with contextlib.suppress(queue.Full):
            self._outbox.put_nowait(event)

    def _send_forever(self) -> None:
        while True:
            event = self._outbox.get()
            path = f"/api/v1/namespaces/{event['involvedObject']['namespace']}/events"
            with contextlib.suppress(ApiError):
                self._api.call("POST", path, event)
