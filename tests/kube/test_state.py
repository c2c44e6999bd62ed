"""The stored state's format."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from rackslice import SnapshotError
from rackslice._kube.state import State

VERSION_1 = Path(__file__).with_name("state-v1.json")


def stored_parts():
    data = json.loads(VERSION_1.read_text())["binaryData"]
    return {name: base64.b64decode(text) for name, text in data.items()}


def test_version_1_opens_and_survives_another_round():
    for state in (first := State.decode(stored_parts()), State.decode(first.encode())):
        state.scheduler.audit()
        assert state.levels == ("nvidia.com/gpu.clique",)
        assert list(state.quarantined) == ["n35"]
        assert state.scheduler.nodes_of("research/job/train")[:4] == ("n00", "n01", "n02", "n16")
        train, evicted = state.records["research/job/train"], state.records["research/job/eval"]
        assert (train.uid, len(train.swaps), train.disrupted[0]) == ("uid-train", 1, "swap")
        assert "reclaim" in evicted.evicted


@pytest.mark.parametrize("name", ["controller.json.zlib", "scheduler.zlib"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: zlib.compress(b"[]")])
def test_damage_is_a_snapshot_error(name, damage):
    parts = stored_parts()
    with pytest.raises(SnapshotError):
        State.decode({**parts, name: damage(parts[name])})


def test_a_newer_format_is_refused():
    newer = zlib.compress(b'{"version": 2}')
    with pytest.raises(SnapshotError, match="newer"):
        State.decode({**stored_parts(), "controller.json.zlib": newer})
