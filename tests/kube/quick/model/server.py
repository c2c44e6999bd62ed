"""The API server: versions, validation, graceful deletion, finalizers and garbage collection."""

import base64
import itertools
from collections import defaultdict

from rackslice._kube.client.api import ApiError
from tests.kube.quick.model import raw
from tests.kube.quick.model.clock import MOMENT_S

_CONFIGMAP_BYTES = 1 << 20
_ANNOTATION_BYTES = 256 << 10
_SERVER_FIELDS = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")


def _refusal(status, message):
    return ApiError(f"{status} {message}", status)


def plural_of(body):
    return body["kind"].lower() + "s"


def _key(body):
    return body["metadata"].get("namespace", ""), raw.name_of(body)


class Server:
    """Stored objects are never changed in place, so whoever reads one may keep it."""

    def __init__(self, clock):
        self._clock = clock
        self._objects = defaultdict(dict)
        self._owned = defaultdict(dict)
        self._on_node = defaultdict(dict)
        self._restored = set()
        uids = (f"uid-{serial:05}" for serial in itertools.count(1))
        self._uids = (uid for uid in uids if uid not in self._restored)
        self.version = 0
        self.watchers = defaultdict(list)
        """By plural. Each is called with the old object and the new, of which one may be None."""
        self.mutators = []
        """Admission: each takes an object that is being created, and returns it."""

    def all(self, plural):
        return list(self._objects[plural].values())

    def get(self, plural, name, namespace=""):
        return self._objects[plural].get((namespace, name))

    def latest(self, body):
        """This very object as it is now, and not a namesake."""
        found = self._objects[plural_of(body)].get(_key(body))
        return found if found and raw.uid_of(found) == raw.uid_of(body) else None

    def owned_by(self, body, kind):
        return [each for each in self._owned[raw.uid_of(body)].values() if each["kind"] == kind]

    def pods_on(self, node):
        return list(self._on_node[node].values())

    def create(self, body):
        uid = next(self._uids)
        fields = {"uid": uid, "creationTimestamp": self._clock.stamp()}
        if prefix := body["metadata"].get("generateName"):
            fields["name"] = prefix + uid[4:]
        body = raw.merged(raw.merged({}, body), {"metadata": fields})
        if _key(body) in self._objects[plural_of(body)]:
            raise _refusal(409, f"{raw.name_of(body)} already exists")
        for mutate in self.mutators:
            body = mutate(body)
        _validate(None, body)
        return self._store(None, body)

    def restore(self, body):
        """As from a backup: it keeps its UID, and passes no admission."""
        self._restored.add(raw.uid_of(body))
        self._store(None, body)

    def update(self, body, patch):
        """A merge patch by one of the cluster's own parts, which may set status too."""
        old = self.latest(body)
        return old and self._store(old, raw.merged(old, patch))

    def set_condition(self, body, kind, status, **fields):
        body = self.latest(body)
        if body is None:
            return None
        entry, old = {"type": kind, "status": status, **fields}, raw.condition(body, kind)
        if entry.items() <= old.items():
            return body
        others = [each for each in body.get("status", {}).get("conditions", ()) if each is not old]
        entry["lastTransitionTime"] = self._clock.stamp()
        return self.update(body, {"status": {"conditions": [*others, entry]}})

    def drop_finalizer(self, body, finalizer):
        if body := self.latest(body):
            kept = [each for each in body["metadata"].get("finalizers", ()) if each != finalizer]
            self.update(body, {"metadata": {"finalizers": kept or None}})

    def delete(self, body, grace_s=None):
        old = self.latest(body)
        if old is None:
            return None
        if old["kind"] != "Pod" or not raw.node_of(old) or raw.ended(old):
            grace_s = 0
        elif grace_s is None:
            grace_s = old["spec"]["terminationGracePeriodSeconds"]
        if grace_s >= old["metadata"].get("deletionGracePeriodSeconds", float("inf")):
            return old
        marks = {"deletionTimestamp": self._clock.stamp(grace_s)}
        return self.update(old, {"metadata": {**marks, "deletionGracePeriodSeconds": grace_s}})

    def locate(self, path):
        """The plural, namespace, name and subresource that a path names."""
        parts = path.partition("?")[0].strip("/").split("/")
        parts = parts[2 if parts[0] == "api" else 3 :]
        namespace = ""
        if parts[0] == "namespaces" and len(parts) > 2:
            namespace, parts = parts[1], parts[2:]
        plural, name, subresource = (*parts, "", "")[:3]
        return plural, namespace, name, subresource

    def request(self, method, path, body=None):
        """A call from outside."""
        plural, namespace, name, subresource = self.locate(path)
        if method == "POST":
            head = {"kind": plural[:-1].capitalize(), "metadata": {"namespace": namespace or None}}
            return self.create(raw.merged(raw.merged({}, head), body))
        if method == "GET" and not name:
            items = [each for each in self.all(plural) if namespace in ("", _key(each)[0])]
            return {"items": items, "metadata": {"resourceVersion": str(self.version)}}
        old = self.get(plural, name, namespace)
        if old is None:
            raise _refusal(404, f"{plural} {name} not found")
        if method == "GET":
            return old
        if method == "DELETE":
            options = body or {}
            if not options.get("preconditions", {}).items() <= old["metadata"].items():
                raise _refusal(409, "Precondition failed")
            return self.delete(old, options.get("gracePeriodSeconds"))
        if method == "PUT":
            kept = {key: old["metadata"].get(key) for key in (*_SERVER_FIELDS, "namespace")}
            new = raw.merged(body, {"kind": old["kind"], "metadata": kept})
        else:
            new = raw.patched(old, body) if isinstance(body, list) else raw.merged(old, body)
        version = old["metadata"]["resourceVersion"]
        if new["metadata"].get("resourceVersion", version) != version:
            raise _refusal(409, "the object has been modified")
        if raw.uid_of(new) != raw.uid_of(old):
            raise _refusal(422, "metadata.uid: field is immutable")
        if subresource == "status":
            new = {**old, "status": new["status"]}
        elif "status" in old:
            new = {**new, "status": old["status"]}
        _validate(old, new)
        return self._store(old, new)

    def _store(self, old, new):
        if new == old:
            return old
        self.version += 1
        new = raw.merged(new, {"metadata": {"resourceVersion": str(self.version)}})
        metadata, plural = new["metadata"], plural_of(new)
        gone = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        for index in self._indexes(old) if old else ():
            del index[raw.uid_of(old)]
        if gone:
            del self._objects[plural][_key(new)]
            self._clock.after(MOMENT_S, self._collect, raw.uid_of(new))
        else:
            self._objects[plural][_key(new)] = new
            for index in self._indexes(new):
                index[raw.uid_of(new)] = new
        for watcher in list(self.watchers[plural]):
            watcher(*((new, None) if gone else (old, new)))
        return new

    def _indexes(self, body):
        if owner := raw.owner_of(body):
            yield self._owned[owner["uid"]]
        if body["kind"] == "Pod" and raw.node_of(body):
            yield self._on_node[raw.node_of(body)]

    def _collect(self, uid):
        for dependent in list(self._owned[uid].values()):
            self.delete(dependent)


def _validate(old, new):
    if sum(len(key + text) for key, text in raw.annotations_of(new).items()) > _ANNOTATION_BYTES:
        raise _refusal(422, "metadata.annotations: Too long")
    if sum(map(len, map(base64.b64decode, new.get("binaryData", {}).values()))) > _CONFIGMAP_BYTES:
        raise _refusal(422, f"Too long: may not be more than {_CONFIGMAP_BYTES} bytes")
    if old and old["kind"] == "Pod":
        before, after = old["spec"], new["spec"]
        gates = before.get("schedulingGates", [])
        if any(gate not in gates for gate in after.get("schedulingGates", ())):
            raise _refusal(422, "spec.schedulingGates: only deletion is allowed")
        if not gates and any(before.get(key) != after.get(key) for key in ("affinity", "nodeName")):
            raise _refusal(422, "spec: pod updates may not change these fields")
