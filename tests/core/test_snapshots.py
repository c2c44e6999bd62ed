"""Saving and restoring the whole state, and the promise that old snapshots still open."""

import json
from pathlib import Path

import pytest

from rackslice import (
    InputFileError,
    Job,
    Scheduler,
    SnapshotError,
    read_snapshot,
    write_snapshot,
)
from tests.core.rich_state import described, rich_scheduler
from tests.core.stories import told

# These are never written again: they stand for what users have on disk.
VERSION_1 = Path(__file__).with_name("snapshot-v1.bin")
VERSION_1_STATE = VERSION_1.with_suffix(".json")
VERSION_2 = Path(__file__).with_name("snapshot-v2.bin")
VERSION_2_GROUPS = Path(__file__).with_name("snapshot-v2-groups.bin")


def known_part(found, expected):
    """`found` without the fields that later versions have added."""
    if isinstance(found, dict):
        return {key: known_part(found[key], value) for key, value in expected.items()}
    return found


def test_version_1_restores_to_its_recorded_state():
    expected = json.loads(VERSION_1_STATE.read_text())
    scheduler = read_snapshot(VERSION_1)
    assert known_part(described(scheduler), expected) == expected
    assert {job["state"] for job in expected["jobs"].values()} == {"queued", "running", "stalled"}


@pytest.mark.parametrize(
    ("due_s", "action"),
    [(300 + 2000, "swap draining"), (300 + 3600, "grow elastic"), (300 + 5000, "evict stalled")],
)
def test_version_1_keeps_its_clocks_running(due_s, action):
    scheduler = read_snapshot(VERSION_1)
    scheduler.set_policy(scheduler.policy.replace(standby=0))
    scheduler.repair("c0", "c1")
    assert action not in told(scheduler.cycle(due_s - 1))
    assert action in told(scheduler.cycle(due_s))


def test_version_1_keeps_all_that_waits_in_its_order():
    scheduler = read_snapshot(VERSION_1)
    assert [f"{claim.kind} {claim.job}" for claim in scheduler.waiting()] == [
        "shrunk elastic",
        "stalled stalled",
        "draining draining",
        "queued head",
        "queued behind",
        "queued requeued",
    ]
    # The head could start only if unmanaged work left, so it holds nobody up.
    assert told(scheduler.cycle(500)) == ["start behind"]


def test_version_2_keeps_its_claims_and_reservations():
    """It is of two racks. A 32-node gang has reserved both, and waits for a job on the first."""
    scheduler = read_snapshot(VERSION_2)
    claims = [(claim.kind, claim.job, claim.since) for claim in scheduler.waiting()]
    assert claims == [("queued", "gang", 10), ("queued", "small", 20)]
    assert told(scheduler.cycle(40)) == []
    scheduler.release("first")
    assert told(scheduler.cycle(50)) == ["start gang"]
    # It avoids the first node of the second rack, and has rejected the next.
    assert scheduler.nodes_of("gang")[16] == "r1-n02"


def test_version_2_keeps_groups_windows_and_what_jobs_ask_of_their_racks():
    scheduler = read_snapshot(VERSION_2_GROUPS)
    assert scheduler.policy.spares == "auto"
    assert scheduler.job("alone").job == Job("alone", 2, exclusive=True, spread="block", spares=3)
    assert [scheduler.job(name).group for name in scheduler.jobs] == [
        None,
        "serve",
        "serve",
        "g",
        "g",
    ]
    assert scheduler.occupancy().reserve.tolist() == [3, 0, 2]
    assert [claim.job for claim in scheduler.waiting()] == ["a", "b"]
    assert scheduler.explain(Job("short", 16, duration_s=4990))
    assert not scheduler.explain(Job("long", 16, duration_s=4991))
    scheduler.release("alone")
    assert told(scheduler.cycle(20)) == ["start a", "start b"]


def test_a_restored_scheduler_is_equal_and_apart():
    scheduler = rich_scheduler()
    restored = Scheduler.restore(scheduler.snapshot())
    assert described(restored) == described(scheduler)
    assert restored.snapshot() == scheduler.snapshot() == rich_scheduler().snapshot()
    assert restored.place(Job("new", gpus=1))
    assert "new" not in scheduler.jobs


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_bytes_like_value_restores(kind):
    data = rich_scheduler().snapshot()
    assert Scheduler.restore(kind(data)).snapshot() == data


def test_every_truncation_is_called_one():
    data = rich_scheduler().snapshot()
    for length in range(1, len(data)):
        with pytest.raises(SnapshotError, match="truncated"):
            Scheduler.restore(data[:length])


def test_every_flipped_bit_is_caught():
    data = rich_scheduler().snapshot()
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(SnapshotError):
            Scheduler.restore(bytes(damaged))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:8] + (99).to_bytes(4, "little") + data[12:], "version 99"),
        (lambda data: data[:8] + bytes(4) + data[12:], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: b"", "not a rackslice snapshot"),
        (lambda data: b'{"jobs": []}', "not a rackslice snapshot"),
    ],
)
def test_the_error_says_what_is_wrong_and_in_which_file(change, message, tmp_path):
    file = tmp_path / "fleet.snapshot"
    file.write_bytes(change(rich_scheduler().snapshot()))
    with pytest.raises(SnapshotError, match=rf"fleet\.snapshot.*{message}"):
        read_snapshot(file)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputFileError, match="absent"):
        read_snapshot(tmp_path / "absent")


def test_a_write_that_fails_leaves_the_old_snapshot_and_nothing_else(tmp_path, monkeypatch):
    file, scheduler = tmp_path / "fleet.snapshot", rich_scheduler()
    write_snapshot(file, scheduler)
    scheduler.release("elastic")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"fleet\.snapshot"):
        write_snapshot(file, scheduler)
    assert "elastic" in read_snapshot(file).jobs
    assert list(tmp_path.iterdir()) == [file]
