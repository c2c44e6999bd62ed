"""Real files from other projects read with the counts that their own README gives."""

import pytest

from rackslice._formats.fleet import read_fleet, read_health
from rackslice._formats.logs.faults import read_faults
from rackslice._formats.logs.jobs import read_job_sizes, read_jobs
from tests.readers.support import assert_refused

DAY_S = 86400


@pytest.mark.parametrize(
    ("name", "racks", "nodes", "levels"),
    [
        ("topology/azure-block.conf", 4, 72, 1),
        ("topology/azure-block-commented.conf", 3, 54, 1),
        ("topology/topograph-block.conf", 12, 96, 3),
        ("topology/topograph-tree.conf", 12, 96, 3),
        ("topology/topograph-block-empty.conf", 12, 216, 2),
        ("topology/nvidia-nvl72-show-topology.txt", 3, 54, 1),
        ("topology/nebius-show-topology-tree.txt", 3, 4, 3),
        ("topology/nstda-tara-tree.conf", 4, 10, 2),
        ("topology/lingjun.csv", 119, 847, 3),
        ("slurm/topology-22.05.txt", 3, 54, 2),
        ("slurm/topology-24.11.txt", 3, 54, 2),
        ("slurm/topology-26.05.txt", 3, 54, 2),
    ],
)
def test_topology(data, name, racks, nodes, levels):
    topology = read_fleet(data / name).topology
    assert (len(topology.racks), len(topology.nodes)) == (racks, nodes)
    assert len(topology.levels) == levels


def test_padding_blocks_are_reported(data):
    assert read_fleet(data / "topology/topograph-block-empty.conf").notes == (
        "left out 4 empty blocks",
    )


def test_a_file_that_is_all_comments_has_no_racks(data):
    assert_refused(read_fleet, data / "topology/azure-block-all-commented.conf", "no racks")


def test_several_topologies_need_a_name(data):
    path = data / "topology/topograph-mixed.yaml"
    assert_refused(read_fleet, path, "'topo4'", "flat, the default", "--topology-name", line=11)
    topology = read_fleet(path, topology_name="topo4").topology
    assert (len(topology.racks), len(topology.nodes)) == (2, 3)


@pytest.mark.parametrize("name", ["sinfo-22.05", "sinfo-24.11", "sinfo-26.05", "nodes-26.05"])
def test_slurm_json(data, name):
    path = data / f"slurm/{name}.json"
    health = read_health(path)
    assert health.listed == {f"n{number:03}" for number in range(1, 55)}
    assert not health.failed | health.draining | health.busy
    assert_refused(read_fleet, path, "--health")


def test_infinitehbd(data):
    log = read_faults(data / "faults/infinitehbd.json")
    assert (log.faults, len(log), len(log.names)) == (584, 582, 231)
    assert (log.start_s == log.end_s).sum() == 14
    assert round(log.span_s / DAY_S) == 349
    assert not log.skipped


def test_philly(data):
    log = read_jobs(data / "jobs/philly.csv")
    assert (len(log), round(log.submit_s[-1] / DAY_S)) == (82_247, 109)
    assert log.notes == ("kept 65 jobs that equal another in every field",)


def test_theta(data):
    log = read_jobs(data / "jobs/theta-2022.swf")
    assert (len(log), round(log.submit_s[-1] / DAY_S), log.notes) == (23_911, 364, ())


def test_kalos(data):
    sizes = read_job_sizes(data / "jobs/kalos-sizes.csv")
    small = sizes.gpus <= 8
    assert sizes.jobs.sum() == 19_907
    assert round(sizes.jobs[small].sum() / 19_907, 2) == 0.94
    assert sizes.gpu_seconds[small].sum() / sizes.gpu_seconds.sum() < 0.01
