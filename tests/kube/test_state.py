"""The stored state's format."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from rackslice import SnapshotError
from rackslice._kube.state import FORMAT_VERSION, State, digest
from rackslice._reconcile.work import SWAP_WINDOW_S


def stored_parts(version):
    data = json.loads(Path(__file__).with_name(f"state-v{version}.json").read_text())["binaryData"]
    return {name: base64.b64decode(text) for name, text in data.items()}


def test_version_1_opens_and_survives_another_round():
    for state in (first := State.decode(stored_parts(1)), State.decode(first.encode())):
        state.scheduler.audit()
        assert state.levels == ("nvidia.com/gpu.clique",)
        assert list(state.quarantined) == ["n35"]
        assert state.scheduler.nodes_of("research/job/train")[:4] == ("n00", "n01", "n02", "n16")
        train, evicted = state.records["research/job/train"], state.records["research/job/eval"]
        assert (train.uid, len(train.swaps), train.disrupted[0]) == ("uid-train", 1, "swap")
        assert "reclaim" in evicted.evicted
        assert (train.jobs, evicted.jobs) == (["research/job/train"], [])


def test_version_1_s_avoided_racks_become_rejected_nodes_and_its_checkpoint_a_digest():
    parts = stored_parts(1)
    rack, nodes = list(State.decode(parts).scheduler.topology.racks.items())[-1]
    controller = json.loads(zlib.decompress(parts["controller.json.zlib"]))
    old = {"swaps": [100, 200], "avoided_racks": [rack, "gone"], "checkpoint": "step 500" * 1000}
    controller["records"]["research/job/train"] |= old
    parts["controller.json.zlib"] = zlib.compress(json.dumps(controller).encode())
    for state in (first := State.decode(parts), State.decode(first.encode())):
        train = state.records["research/job/train"]
        assert train.rejected == dict.fromkeys(nodes, 200 + SWAP_WINDOW_S)
        # Were it to differ from the annotation's, the upgrade would pass for a checkpoint.
        assert train.checkpoint == digest(old["checkpoint"])
        assert len(train.checkpoint) == 16


def test_version_2_opens_and_survives_another_round():
    for state in (first := State.decode(stored_parts(2)), State.decode(first.encode())):
        scheduler, records = state.scheduler, state.records
        scheduler.audit()
        assert state.levels == ("nvidia.com/gpu.clique",)
        roles = records["team/jobset/rl"].jobs
        assert roles == ["team/jobset/rl/judge", "team/jobset/rl/learner"]
        assert [len(scheduler.nodes_of(role)) for role in roles] == [2, 4]
        train = records["team/job/train"]
        assert (len(train.swaps), train.checkpoint) == (1, digest("500"))
        assert list(train.rejected) == ["r0-n01"]
        assert records["team/job/sweep"].failed == "index 1 of sweep"
        assert records["team/job/elastic"].wanted == 16
        assert [claim.job for claim in scheduler.waiting() if claim.kind == "queued"] == [
            "team/job/next"
        ]


@pytest.mark.parametrize("name", ["controller.json.zlib", "scheduler.zlib"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: zlib.compress(b"[]")])
@pytest.mark.parametrize("version", [1, 2])
def test_damage_is_a_snapshot_error(name, damage, version):
    parts = stored_parts(version)
    with pytest.raises(SnapshotError):
        State.decode({**parts, name: damage(parts[name])})


def test_a_newer_format_is_refused():
    newer = zlib.compress(json.dumps({"version": FORMAT_VERSION + 1}).encode())
    with pytest.raises(SnapshotError, match="newer"):
        State.decode({**stored_parts(2), "controller.json.zlib": newer})
