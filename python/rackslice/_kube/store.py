"""The state's home, a ConfigMap. Its version fences off a leader that has been replaced."""

import base64
import uuid

from rackslice import RacksliceError, SnapshotError
from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.state import State

_WRITER = "rackslice.io/writer"
# A ConfigMap holds 1 MiB. The rest is room for recovery, which must never be refused.
_FULL_BYTES = 900_000


class DeposedError(RacksliceError):
    """This process no longer leads, and must stop."""


class Store:
    """Every write names the version that it replaces."""

    def __init__(self, api: Api, namespace: str, pool: str) -> None:
        self._api = api
        self._name = names.object_name(pool)
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._path = f"{self._collection}/{self._name}"
        self._writer = uuid.uuid4().hex
        self._version: str | None = None
        self.title = f"the ConfigMap {namespace}/{self._name}"
        self.size_bytes = 0

    @property
    def full(self) -> bool:
        return self.size_bytes > _FULL_BYTES

    def load(self) -> State | None:
        stored = self._api.find(self._path)
        if stored is None:
            return None
        self._version = stored["metadata"]["resourceVersion"]
        parts = {key: base64.b64decode(text) for key, text in stored.get("binaryData", {}).items()}
        self.size_bytes = sum(map(len, parts.values()))
        try:
            return State.decode(parts)
        except SnapshotError as error:
            raise SnapshotError(
                f"cannot read {self.title}: {error}. Delete it, and the controller rebuilds it "
                "from the running pods"
            ) from error

    def save(self, state: State) -> None:
        """Raises `ApiError` when the state may not have been stored, and it can be tried again."""
        parts = state.encode()
        self.size_bytes = sum(map(len, parts.values()))
        body: Json = {
            "metadata": {"name": self._name, "annotations": {_WRITER: self._writer}},
            "binaryData": {key: base64.b64encode(data).decode() for key, data in parts.items()},
        }
        try:
            if self._version is None:
                stored = self._api.call("POST", self._collection, body)
            else:
                body["metadata"]["resourceVersion"] = self._version
                stored = self._api.call("PUT", self._path, body)
        except ApiError as error:
            if error.status in (404, 409):
                self._catch_up()
            raise
        self._version = stored["metadata"]["resourceVersion"]

    def _catch_up(self) -> None:
        """An earlier write took effect unanswered, or someone deleted or labelled the object."""
        stored = self._api.find(self._path)
        if stored and stored["metadata"].get("annotations", {}).get(_WRITER) != self._writer:
            raise DeposedError(f"another controller has written {self.title}")
        self._version = stored["metadata"]["resourceVersion"] if stored else None
