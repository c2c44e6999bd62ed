"""Leader election on a Lease. Only this process's own clock is trusted."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError


class Lease:
    """A leader stops writing two thirds into its term; a rival waits for all of it."""

    def __init__(self, api: Api, namespace: str, name: str, identity: str, term_s: int) -> None:
        self._api = api
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = name
        self._identity = identity
        self._term_s = term_s
        self._held_until = float("-inf")
        self._seen: tuple[Json, float] = ({}, 0.0)
        self.won = threading.Event()

    def held(self) -> bool:
        """Whether this process may act. It needs no answer from the API server, which may hang."""
        return time.monotonic() < self._held_until

    def campaign(self, stop: threading.Event, failed: Callable[[ApiError], None]) -> None:
        """Win the lease and renew it, until `stop` or its loss. A thread's body."""
        while not stop.is_set() and (self.held() or not self.won.is_set()):
            try:
                self._claim()
            except ApiError as error:
                if error.status != 409:
                    failed(error)
            stop.wait(min(self._term_s / 8, 2))

    def resign(self) -> None:
        """Hand over at once. Call it when `campaign` has returned and nothing writes any more."""
        self._held_until = float("-inf")
        path = f"{self._collection}/{self._name}"
        lease = self._api.find(path, timeout_s=2)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            lease["spec"]["holderIdentity"] = ""
            self._api.call("PUT", path, lease, timeout_s=2)

    def _claim(self) -> None:
        began = time.monotonic()
        path = f"{self._collection}/{self._name}"
        timeout_s = self._term_s / 3
        lease = self._api.find(path, timeout_s=timeout_s)
        spec = lease.get("spec", {}) if lease else {}
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        holder = spec.get("holderIdentity")
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {**spec, "renewTime": now, "leaseDurationSeconds": self._term_s}
        if holder != self._identity:
            if holder and self.won.is_set():
                self._held_until = float("-inf")
                return
            if holder and began - self._seen[1] < spec.get("leaseDurationSeconds", self._term_s):
                return
            transitions = spec.get("leaseTransitions", -1) + 1
            claim.update(holderIdentity=self._identity, acquireTime=now)
            claim.update(leaseTransitions=transitions)
        if lease:
            self._api.call("PUT", path, {**lease, "spec": claim}, timeout_s=timeout_s)
        else:
            body = {"metadata": {"name": self._name}, "spec": claim}
            self._api.call("POST", self._collection, body, timeout_s=timeout_s)
        if self.held() or not self.won.is_set():
            self._held_until = began + self._term_s * 2 / 3
            self.won.set()
