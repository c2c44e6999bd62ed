"""A relay and a launcher in each running pod, as the controller's switchboard shows them."""

import json
import zlib
from types import SimpleNamespace

from rackslice import InvalidValueError
from rackslice._kube.callers import identify
from rackslice._service.frames import INQUIRY_S, Kind
from rackslice._service.switchboard import News
from rackslice.training._peers import neighbours
from tests.kube.quick.model import raw


class Relays:
    """Everything is by the pod's UID, but for `mute`."""

    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self.layouts = {}
        self.mute = set()
        """Nodes on which nothing answers, or reports."""
        self.claims = {}
        """Fields that a pod puts in its reports, in place of the truth."""
        self.reports_taken = 0

    def connect_to(self, cache):
        self._cache, self._callers, self._inquiry_until = cache, {}, {}
        return self

    def take(self):
        news = News({}, {})
        pods = {raw.uid_of(pod): pod for pod in self._server.all("pods")}
        for uid in self._callers.keys() - pods.keys():
            news.connected[self._callers.pop(uid)] = False
        for uid, pod in pods.items():
            if uid not in self._callers and (caller := self._identify(pod)):
                self._callers[uid], news.connected[caller] = caller, True
            elif uid in self._callers and (report := self._report(uid)):
                news.reports[self._callers[uid]] = json.dumps(report).encode()
        self.reports_taken += len(news.reports)
        return news

    def send(self, callers, kind, data=b""):
        for uid in (uid for uid, caller in self._callers.items() if caller in callers):
            if kind is Kind.INQUIRY:
                self._inquiry_until[uid] = self._clock.now + INQUIRY_S
                continue
            layout, last = json.loads(zlib.decompress(data)), self.layouts.get(uid)
            if last and last["ranks"] != layout["ranks"]:
                assert layout["generation"] > last["generation"], "a launcher would refuse this"
            self.layouts[uid] = layout

    def _identify(self, pod):
        metadata, prefix = pod["metadata"], "authentication.kubernetes.io/pod-"
        user = {
            "username": f"system:serviceaccount:{metadata['namespace']}:default",
            "extra": {prefix + key: [metadata[key]] for key in ("name", "uid")},
        }
        review = {"status": {"authenticated": True, "user": user}}
        api = SimpleNamespace(may_write=lambda: True, call=lambda *_, **__: review)
        try:
            return identify(api, self._cache, b"token")
        except InvalidValueError:
            return None

    def _report(self, uid):
        layout, node = self.layouts.get(uid), self._callers[uid].node
        nodes = [rank and rank["node"] for rank in layout["ranks"]] if layout else []
        if node in self.mute or (node not in nodes and uid not in self.claims):
            return None
        watched = neighbours(nodes.index(node), len(nodes)) if node in nodes else ()
        report = {
            "version": 1,
            "beat": int(2 * self._clock.now),
            "job": layout["job"],
            "generation": layout["generation"],
            "heard": [rank for rank in watched if nodes[rank] and nodes[rank] not in self.mute],
            "silent": [rank for rank in watched if nodes[rank] in self.mute],
            **self.claims.get(uid, {}),
        }
        is_asked = self._clock.now < self._inquiry_until.get(uid, 0)
        return report if is_asked or report["silent"] or uid in self.claims else None
