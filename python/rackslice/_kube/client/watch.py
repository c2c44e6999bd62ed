"""List and watch: a table of one kind of object, kept current by a thread."""

import random
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError
from rackslice.host._backoff import Backoff

Item = TypeVar("Item")
Post = Callable[[Callable[[], None]], None]
"""Has the controller's own thread call a function. Only that thread touches the cache."""

_ABSENT_POLL_S = 10


def _key(raw: Json) -> str:
    return f"{raw['metadata'].get('namespace', '')}/{raw['metadata']['name']}".lstrip("/")


def _version(raw: Json) -> int:
    return int(raw["metadata"]["resourceVersion"])


class Table(Generic[Item]):
    """Objects by "namespace/name", cut down by `read`, which gives None for one of no interest."""

    def __init__(
        self,
        path: str,
        read: Callable[[Json], Item | None],
        changed: Callable[[Item | None, Item | None], None],
        *,
        query: Mapping[str, str] | None = None,
        optional: bool = False,
    ) -> None:
        self.path = path
        self.items: dict[str, Item] = {}
        self.versions: dict[str, int] = {}
        self.current = False
        """Whether it has been listed, and its watch is open."""
        self.is_forbidden = False
        self.unreadable: deque[str] = deque(maxlen=100)
        """Complaints about objects that were passed over, for whoever logs them."""
        self._reader = read
        self._changed = changed
        self._query = query or {}
        self._optional = optional

    def note_write(self, raw: Json) -> None:
        """Take in the answer to a write, so that the next turn does not wait for the watch."""
        # An absent key means that the watch has seen the object's deletion since. The answer to a
        # delete that raced another may have no version.
        if "resourceVersion" in raw["metadata"] and _key(raw) in self.items:
            with suppress(ApiError):
                self._update(_key(raw), _version(raw), self._read(raw))

    def check(self, api: Api) -> None:
        """Raise if the server refuses the list, as it does for a bad selector or credentials."""
        next(api.pages(self.path, self._query, items=1))

    def fill(self, api: Api) -> None:
        """List it once, for a command."""
        for raw in api.items(self.path, self._query):
            self._put(_key(raw), _version(raw), self._read(raw))

    def follow(
        self, api: Api, post: Post, stop: threading.Event, failed: Callable[[ApiError], None]
    ) -> None:
        """Keep the table current until `stop`. This is the body of the table's thread."""
        backoff = Backoff(longest_s=5)
        version: str | None = None
        has_listed = False
        while not stop.is_set():
            try:
                version = version or self._list(api, post)
                has_listed = True
                query = {**self._query, "resourceVersion": version}
                with api.watch(self.path, query, random.randint(45, 75)) as events:
                    post(partial(self._set_current, True))
                    for event in events:
                        version = self._receive(event, post)
                        backoff.reset()
                stop.wait(backoff.first_s)
            except ApiError as error:
                # After any break, list again: a resumed watch never says when it has caught up,
                # and decisions from a stale cache would be wrong.
                version = None
                # The roles of an earlier install do not cover every kind.
                is_forbidden = error.status == 403 and not has_listed
                if self._optional and (error.status == 404 or is_forbidden):
                    self.is_forbidden = is_forbidden
                    post(partial(self._replace, {}))
                    post(partial(self._set_current, True))
                    stop.wait(_ABSENT_POLL_S)
                    continue
                post(partial(self._set_current, False))
                if error.status != 410:
                    post(partial(failed, error))
                stop.wait(backoff.failed())

    def _read(self, raw: Json) -> Item | None:
        """An object that cannot be read stays as it was, and does not end the watch."""
        try:
            return self._reader(raw)
        except ApiError:
            raise
        except Exception as error:
            self.unreadable.append(f"cannot read {_key(raw)} of {self.path}: {error!r}"[:1000])
            return self.items.get(_key(raw))

    def _list(self, api: Api, post: Post) -> str:
        found: dict[str, tuple[int, Item]] = {}
        for page in api.pages(self.path, self._query):
            for raw in page["items"]:
                if (item := self._read(raw)) is not None:
                    found[_key(raw)] = _version(raw), item
        post(partial(self._replace, found))
        return str(page["metadata"]["resourceVersion"])

    def _receive(self, event: Json, post: Post) -> str:
        raw = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(f"watch of {self.path}: {raw.get('message')}", raw.get("code", 0))
        if event["type"] != "BOOKMARK":
            item = None if event["type"] == "DELETED" else self._read(raw)
            post(partial(self._update, _key(raw), _version(raw), item))
        return str(_version(raw))

    def _set_current(self, current: bool) -> None:
        self.current = current

    def _replace(self, found: dict[str, tuple[int, Item]]) -> None:
        for key in self.items.keys() - found.keys():
            self._put(key, 0, None)
        for key, (version, item) in found.items():
            self._put(key, version, item)

    def _update(self, key: str, version: int, item: Item | None) -> None:
        if version >= self.versions.get(key, 0):
            self._put(key, version, item)

    def _put(self, key: str, version: int, item: Item | None) -> None:
        old = self.items.get(key)
        if item is None:
            self.items.pop(key, None)
            self.versions.pop(key, None)
        else:
            self.items[key] = item
            self.versions[key] = version
        if item != old:
            self._changed(old, item)
