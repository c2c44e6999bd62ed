"""Any fleet, written in any format and saved in any way, reads back as itself."""

import gzip
import json

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rackslice import InputFileError
from rackslice._formats.fleet import Choices, parse_fleet
from rackslice._formats.slurm.hostlist import compress_hostlist
from rackslice._formats.text.source import decode

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@st.composite
def fleets(draw):
    """Racks by (block, rack), with distinct node names."""
    names = st.builds(
        "{}{:0{}}".format,
        st.sampled_from(["n", "gpu-", "é"]),
        st.integers(0, 120),
        st.integers(1, 3),
    )
    racks = {}
    for node in draw(st.lists(names, min_size=1, max_size=40, unique=True)):
        rack = draw(st.integers(0, 7))
        racks.setdefault((f"block-{rack // 2}", f"r{rack}"), []).append(node)
    return racks


def children(racks):
    blocks = {}
    for block, rack in racks:
        blocks.setdefault(block, []).append(rack)
    return blocks


def block_conf(racks):
    lists = {rack: compress_hostlist(nodes) for (_, rack), nodes in racks.items()}
    lines = (f"BlockName=r{n} Nodes={lists.get(f'r{n}', '')}\n" for n in range(8))
    return "".join(lines) + "BlockSizes=18,36\n"


def tree_conf(racks):
    lines = [f"SwitchName={b} Switches={compress_hostlist(r)}" for b, r in children(racks).items()]
    lines += [f"SwitchName={rack} Nodes={','.join(nodes)}" for (_, rack), nodes in racks.items()]
    return "\n".join(lines)


def tree_yaml(racks):
    switches = [{"switch": r, "nodes": compress_hostlist(nodes)} for (_, r), nodes in racks.items()]
    switches += [{"switch": b, "children": ",".join(r)} for b, r in children(racks).items()]
    return yaml.safe_dump([{"topology": "t", "tree": {"switches": switches}}], sort_keys=False)


def node_list(racks):
    keys = ("cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock")
    items = [
        {"metadata": {"name": node, "labels": dict(zip(keys, path, strict=True))}}
        for path, nodes in racks.items()
        for node in nodes
    ]
    return json.dumps({"kind": "NodeList", "items": items})


def table(delimiter):
    def text(racks):
        rows = [(node, rack, block) for (block, rack), nodes in racks.items() for node in nodes]
        return "\n".join(map(delimiter.join, [("Node", "Rack", "Block"), *rows]))

    return text


formats = st.sampled_from(
    [block_conf, tree_conf, tree_yaml, node_list, *map(table, [",", " ; ", "\t", "|", "  "])]
)


@seeded
@given(
    fleets(),
    formats,
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    st.booleans(),
)
def test_round_trip(racks, writer, newline, encoding, compress):
    data = writer(racks).replace("\n", newline).encode(encoding)
    fleet = parse_fleet(decode(gzip.compress(data) if compress else data, "f"), Choices())
    assert dict(fleet.topology.racks) == {"/".join(p): tuple(nodes) for p, nodes in racks.items()}


@seeded
@given(fleets(), formats, st.data())
def test_a_damaged_file_reads_or_is_refused(racks, writer, data):
    text = writer(racks)
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text('\n ,=[]{}:-"#\\*&9r', max_size=4))
    damaged = text[:start] + patch + text[start + data.draw(st.integers(0, 20)) :]
    try:
        nodes = parse_fleet(decode(damaged.encode(), "f"), Choices()).topology.nodes
    except InputFileError as error:
        outcome_is_sound = str(error).startswith("f") and str(error).isprintable()
    else:
        outcome_is_sound = len(nodes) == len(set(nodes)) > 0
    assert outcome_is_sound
