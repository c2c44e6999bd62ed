"""Snapshot files, and the atomic write under them."""

import os

import pytest

from rackslice import (
    InputFileError,
    InvalidTypeError,
    Job,
    Scheduler,
    SnapshotError,
    Topology,
    read_snapshot,
    write_snapshot,
)


@pytest.fixture
def scheduler():
    scheduler = Scheduler(Topology.nvl72(2))
    scheduler.place(Job("train", nodes=16))
    return scheduler


def test_a_rewritten_file_keeps_its_mode_and_its_link(tmp_path, scheduler):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    write_snapshot(tmp_path / "link", scheduler)
    assert read_snapshot(tmp_path / "real").snapshot() == scheduler.snapshot()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "link").is_symlink()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, scheduler, monkeypatch):
    path = tmp_path / "state"
    write_snapshot(path, scheduler)
    scheduler.release("train")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*state"):
        write_snapshot(path, scheduler)
    assert list(read_snapshot(path).jobs) == ["train"]
    assert list(tmp_path.iterdir()) == [path]


def test_errors_name_the_file(tmp_path, scheduler):
    path = tmp_path / "state"
    with pytest.raises(InputFileError, match="state: No such file"):
        read_snapshot(path)
    path.write_bytes(scheduler.snapshot()[:-1])
    with pytest.raises(SnapshotError, match="state: the snapshot is truncated"):
        read_snapshot(path)
    with pytest.raises(InvalidTypeError, match="must be a Scheduler"):
        write_snapshot(scheduler, path)
