"""Saved Kubernetes node lists: rack labels, Kueue's Topology, and health."""

import json

import pytest
import yaml

from rackslice._formats.fleet import read_fleet, read_health
from rackslice._formats.kubernetes.labels import detect_levels, kueue_levels
from tests.readers.support import FILES, assert_refused, racks_of

CLIQUE = "nvidia.com/gpu.clique"
BLOCK = "cloud.google.com/gce-topology-block"
SUBBLOCK = "cloud.google.com/gce-topology-subblock"


def node(name, labels):
    return {"kind": "Node", "metadata": {"name": name, "labels": labels}}


def listed(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def kueue(name, *labels):
    levels = [{"nodeLabel": label} for label in labels]
    return {"kind": "Topology", "metadata": {"name": name}, "spec": {"levels": levels}}


@pytest.mark.parametrize("name", ["nodes.json", "nodes.yaml"])
def test_a_node_list(name):
    fleet = read_fleet(FILES / name)
    assert dict(fleet.topology.racks) == {"b1/7a.1": ("gpu-0", "gpu-1"), "b2/7a.2": ("gpu-2",)}
    assert (fleet.health.failed, fleet.health.draining) == ({"gpu-1"}, {"gpu-2"})
    assert fleet.notes == (f"skipped 1 node without the label {CLIQUE}, such as 'cpu-0'",)
    assert read_health(FILES / name) == fleet.health


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        (
            "",
            "fabric.topograph.run/tier-1 fabric.topograph.run/tier-0 "
            "accelerator.topograph.run/domain",
        ),
        ("network.topology.nvidia.com/", "core spine leaf accelerator"),
        ("cloud.google.com/gce-topology-", "block subblock"),
        ("topology.k8s.aws/", "network-node-layer-1 network-node-layer-3 ultraserver-id"),
        (
            "oci.oraclecloud.com/",
            "rdma.hpc_island_id rdma.local_block_id host.gpu_memory_fabric_id",
        ),
        (
            "",
            "backend.coreweave.cloud/fabric backend.coreweave.cloud/leafgroup "
            "ds.coreweave.com/nvlink.domain",
        ),
        ("topology.nebius.com/", "gpu-cluster-id tier-2 tier-1 nvl-instance-group-id"),
    ],
)
def test_each_provider_is_detected(prefix, names):
    levels = tuple(prefix + name for name in names.split())
    assert detect_levels([node("n", dict.fromkeys(sorted(levels), "x"))]) == levels


def test_a_network_level_never_splits_an_nvlink_domain():
    leaf, spine = (f"network.topology.nvidia.com/{name}" for name in ("leaf", "spine"))
    nodes = [node(name, {CLIQUE: "c", leaf: name, spine: "s"}) for name in "ab"]
    assert detect_levels(nodes) == (spine, CLIQUE)


def test_rack_names_may_repeat_between_blocks(write):
    path = write(listed(*(node(name, {SUBBLOCK: "s", BLOCK: name}) for name in "ab")))
    assert racks_of(path) == {"a/s": ["a"], "b/s": ["b"]}


def test_a_missing_upper_label_loses_no_node(write):
    nodes = [
        node("a", {CLIQUE: "c"}),
        node("b", {CLIQUE: "c", BLOCK: "x"}),
        node("e", {CLIQUE: "d"}),
    ]
    assert racks_of(write(listed(*nodes))) == {"x/c": ["a", "b"], "d/d": ["e"]}


def test_labels_may_be_named(write):
    nodes = [node("n", {"site/rack": "r", "site/row": "w"})]
    path = write(listed(*nodes))
    assert_refused(read_fleet, path, "--levels", "--kueue-topology")
    assert_refused(read_fleet, path, "did you mean 'site/rack'?", levels=["site/rak"])
    assert racks_of(path, levels=["site/row", "site/rack"]) == {"w/r": ["n"]}
    one = kueue("one", "site/row", "site/rack", "kubernetes.io/hostname")
    assert racks_of(path, kueue_topology=write(yaml.safe_dump(one), "kueue")) == {"w/r": ["n"]}
    path = write(yaml.safe_dump_all([one, kueue("two", "site/rack"), *nodes]))
    assert_refused(read_fleet, path, "'one', 'two'", "--topology-name")
    assert racks_of(path, topology_name="two") == {"r": ["n"]}


def test_kueue_levels_stop_at_a_known_rack_label():
    assert kueue_levels(kueue("t", BLOCK, SUBBLOCK, "example.com/host")) == (BLOCK, SUBBLOCK)


def test_wrong_lists(write):
    assert_refused(read_fleet, write(listed()), "no Node")
    assert_refused(read_fleet, write(listed(kueue("t", "a"))), "--kueue-topology")
    twice = [node("n", {CLIQUE: "a"}), node("n", {CLIQUE: "b"})]
    assert_refused(read_fleet, write(yaml.safe_dump_all(twice)), "two racks", "(line 1)", line=7)
    cut = (FILES / "nodes.json").read_text().splitlines()[:12]
    assert_refused(read_fleet, write("\n".join(cut)), "not valid JSON", line=12)
    assert_refused(read_fleet, write("[" * 100_000), "nested too deeply")


def test_a_list_without_conditions_has_no_failures(write):
    eight = node("n", {CLIQUE: "c"}) | {"status": {"capacity": {"nvidia.com/gpu": "8"}}}
    fleet = read_fleet(write(listed(eight)))
    assert (fleet.topology.gpus_per_node, fleet.health.failed) == (8, set())


@pytest.mark.parametrize(
    ("conditions", "taint", "gpus", "has_failed"),
    [
        (
            {"GpuMemWatch": "False", "AcceleratedHardwareReady": "True"},
            "nvidia.com/gpu",
            "4",
            False,
        ),
        ({}, None, None, False),
        ({"Ready": "Unknown"}, None, "4", True),
        ({"GpuNvlinkWatch": "True"}, None, "4", True),
        ({"AcceleratedHardwareReady": "False"}, None, "4", True),
        ({}, "node.kubernetes.io/unreachable", "4", True),
        ({}, None, "3", True),
    ],
)
def test_health(write, conditions, taint, gpus, has_failed):
    status = {
        "conditions": [
            {"type": k, "status": v} for k, v in ({"Ready": "True"} | conditions).items()
        ],
        "capacity": {"nvidia.com/gpu": "4"},
        "allocatable": {"nvidia.com/gpu": gpus} if gpus else {},
    }
    spec = {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else None}
    health = read_health(write(listed(node("n", {}) | {"spec": spec, "status": status})))
    assert health.failed == ({"n"} if has_failed else set())


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize("head", [{"apiVersion": "v1"}, {}])
def test_nodes_are_judged_alike_whether_or_not_they_are_cut_down_early(write, dump, head):
    def with_state(name, allocatable="4", capacity="4", taint=None, ready="True"):
        status = {
            "capacity": {"nvidia.com/gpu": capacity},
            "allocatable": {"nvidia.com/gpu": allocatable} if allocatable else {},
            "conditions": [{"type": "Ready", "status": ready}],
        }
        spec = {"taints": [{"key": taint, "effect": "NoSchedule"}]} if taint else {}
        return node(name, {CLIQUE: "c", "metadata": "a label"}) | {"spec": spec, "status": status}

    nodes = [
        with_state("well"),
        with_state("dra", allocatable=None),
        with_state("short", allocatable="3"),
        with_state("small", allocatable="2", capacity="2"),
        with_state("silent", ready="Unknown"),
        with_state("full", taint="node.kubernetes.io/disk-pressure"),
        with_state("leaving", taint="ToBeDeletedByClusterAutoscaler"),
    ]
    health = read_fleet(write(dump(head | {"items": nodes, "metadata": {}}))).health
    assert (health.failed, health.draining) == ({"short", "small", "silent"}, {"full", "leaving"})
    assert len(health.listed) == len(nodes)


def test_a_tables_records_may_have_metadata(write):
    hosts = [{"node": "n", "rack": "r", "metadata": {"name": "x"}}]
    assert racks_of(write(json.dumps({"hosts": hosts}))) == {"r": ["n"]}


def test_a_node_without_a_name(write):
    nameless = {"metadata": {"labels": {CLIQUE: "c"}}}
    assert_refused(read_fleet, write(listed(node("n", {CLIQUE: "c"}), nameless)), "node 2 of")
