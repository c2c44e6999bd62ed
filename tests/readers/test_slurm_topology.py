"""topology.conf, topology.yaml and `scontrol show topology`."""

import json

import pytest
import yaml

from rackslice import read_topology
from rackslice._formats.fleet import read_fleet
from tests.readers.support import FILES, assert_refused, racks_of

TWO_RACKS = {"a": ["n1", "n2"], "b": ["n3"]}


def test_block_sizes_make_levels():
    topology = read_topology(FILES / "block.conf")
    assert list(topology.racks) == ["block-0/r1", "block-0/r2", "block-1/r3", "block-1/r4"]
    assert topology.levels == ("block", "rack")
    assert topology.rack_sizes == (18,) * 4


def test_padding_keeps_its_place_and_is_reported(write):
    path = write("BlockName=a Nodes=n1\nBlockName=pad\nBlockName=b Nodes=n2\nBlockSizes=18,36\n")
    with pytest.warns(UserWarning, match="left out 1 empty block"):
        assert list(read_topology(path).racks) == ["block-0/a", "block-1/b"]


def test_scontrol_gives_each_block_its_index(write):
    text = """$ scontrol show topology
BlockName=a BlockIndex=0 Nodes=n1 BlockSize=18
BlockName=pad BlockIndex=1 Nodes=(null) BlockSize=18
BlockName=b BlockIndex=6 Nodes=n2 BlockSize=18 Colour=red
AggregatedBlock=a,pad BlockIndex=7 Nodes=n1 BlockSize=36
"""
    fleet = read_fleet(write(text))
    assert list(fleet.topology.racks) == ["block-0/a", "block-3/b"]
    assert fleet.notes[1:] == ("skipped 1 line above the first record", "ignored the keys 'colour'")


@pytest.mark.parametrize(
    "text",
    [
        "blockname=a NODES=n[1-2] # the first\nBLOCKNAME=b nodes=n3",
        ' BlockName = "a"\tNodes = "n1,n2"\n\nBlockName= b Nodes =n3\n',
        "BlockName=a \\\n Nodes=n[1-\\\n2]\nBlockName=b Nodes=n3\\",
        "BlockName=a Nodes=n1, n2,\nBlockName=b Nodes=n3\nBlockSizes=2",
        "SwitchName=a Nodes=n[1-2] LinkSpeed=900\nSwitchName=b Nodes=n3",
    ],
)
def test_spellings(write, text):
    assert racks_of(write(text)) == TWO_RACKS


def test_include(write):
    write("BlockName=a Nodes=n[1-2]", "rack-a.conf")
    write("BlockName=b Nodes=n3", "rack-b.conf")
    assert racks_of(write("Include rack-a.conf\ninclude rack-b.conf\n")) == TWO_RACKS
    assert racks_of(write("Include rack-*.conf\n")) == TWO_RACKS
    assert_refused(read_fleet, write("Include input\n"), "includes itself", line=1)
    assert_refused(read_fleet, write("\nInclude gone.conf\n"), "does not exist", line=2)


def test_a_high_leaf_gets_domains_of_its_own(write):
    text = (FILES / "tree.conf").read_text().replace("s[1-2]", "s[1-2],high")
    racks = racks_of(write(text + "SwitchName=high Nodes=h\nSwitchName=alone Nodes=a"))
    assert list(racks) == [
        "top/s1/r1",
        "top/s1/r2",
        "top/s2/r3",
        "top/high/high",
        "alone/alone/alone",
    ]


def test_a_fat_tree_is_one_tree(write):
    text = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\n"
    text += "".join(
        f"SwitchName=s{n} Switches=a,b\nSwitchName=c{n} Switches=s{n}\n" for n in (1, 2)
    )
    assert list(racks_of(write(text))) == ["c1/s1/a", "c1/s1/b"]


def test_a_long_chain_keeps_its_lowest_levels(write):
    chain = "".join(f"SwitchName=s{n} Switches=s{n + 1}\n" for n in range(5000))
    fleet = read_fleet(write(chain + "SwitchName=s5000 Nodes=n1"))
    assert fleet.topology.levels[-4:] == ("level4", "zone", "block", "rack")
    assert fleet.notes == ("kept the lowest 8 of 5,001 levels",)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("BlockName=a Nodes=n[1-2]\n\nBlockName=b Nodes=n[2-3]", 3, "'a' (line 1) and 'b'"),
        ("BlockName=a Nodes=n1\nBlockName=a Nodes=n2", 2, "defined twice"),
        ("BlockName=a Node=n1", 1, "did you mean Nodes?"),
        ("BlockName=a Nodes=n1 n2", 1, "expected Key=value"),
        ('BlockName=a Nodes="n1', 1, "not closed"),
        ("BlockName=a\nNodes=n1", 2, "expected BlockName="),
        ("BlockName=a Nodes=n[3-1]", 1, "runs backwards"),
        ("BlockName=a Nodes=n[1-129]", 1, "limit of 128"),
        ("BlockName=a Nodes=n[1-99999999999]", 1, "8,388,608"),
        ("BlockName=a Nodes=n1\nBlockSizes=18,54", 2, "power of two"),
        ("BlockName=a Nodes=n1\nBlockSizes=0", 2, "not a positive number"),
        ("BlockName=a", None, "no racks"),
        ("RingName=a Nodes=n1", 1, "ring"),
        ("BlockName=a Nodes=n1\nSwitchName=s Nodes=n1", 2, "--topology-name"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", 2, "'a' -> 'b' -> 'a'"),
        ("SwitchName=a Switches=a", 1, "a cycle of switches"),
        ("SwitchName=a Switches=b", 1, "'b', which is not defined"),
        ("SwitchName=a Switches=b[1-8000000]", 1, "names 8,000,000 switches"),
        ("SwitchName=b Nodes=n1\nSwitchName=a Switches=b Nodes=n2", 2, "both nodes and switches"),
    ],
)
def test_wrong_files(write, text, line, cause):
    assert_refused(read_fleet, write(text), cause, line=line)


def test_the_named_options_settle_what_they_promise(write):
    path = write("BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[2-3]\nSwitchName=s Nodes=n1")
    assert racks_of(path, topology_name="tree") == {"s": ["n1"]}
    assert_refused(read_fleet, path, "--keep-first", topology_name="block")
    assert racks_of(path, topology_name="block", keep_first=True) == TWO_RACKS
    leaves = "SwitchName=a Nodes=n1\nSwitchName=b Nodes=n2\n"
    path = write(leaves + "SwitchName=s Switches=a\nSwitchName=t Switches=a,b")
    assert_refused(read_fleet, path, "two parents", "--keep-first", line=4)
    assert list(racks_of(path, keep_first=True)) == ["s/a", "t/b"]


def test_rack_size_and_gpus():
    topology = read_topology(FILES / "block.conf", rack_size=20, gpus_per_node=8)
    assert (topology.rack_sizes[0], topology.gpus_per_node) == (20, 8)
    assert_refused(read_fleet, FILES / "block.conf", "--rack-size", line=2, rack_size=16)
    assert_refused(read_fleet, FILES / "block.conf", "does not apply", levels=["rack"])


def test_yaml_takes_its_only_topology_with_racks(write):
    path = FILES / "topology.yaml"
    assert list(racks_of(path)) == ["block-0/r1", "block-0/r2", "block-1/r3"]
    assert racks_of(write(json.dumps(yaml.safe_load(path.read_text())))) == racks_of(path)
    assert_refused(read_fleet, path, "is flat", "'nvlink'", line=2, topology_name="everything")
    assert_refused(read_fleet, path, "no topology is named 'x'", topology_name="x")


def test_yaml_names_stay_text_and_aliases_work(write):
    text = """- topology: t
  tree:
    switches:
    - &first {switch: 010, nodes: [1e3, no]}
    - {<<: *first, switch: top, nodes: null, children: 010}
"""
    assert racks_of(write(text)) == {"top/010": ["1e3", "no"]}


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ("[{block: a, node: n1}]", "did you mean 'nodes'?"),
        ("[{block: a, nodes: n1, nodes: n2}]", "given twice"),
        ("[{nodes: n1}]", "no name"),
        ("[{block: a, nodes: [[n1]]}]", "nested"),
        ("[{block: a, nodes: n1]", "not valid YAML"),
        ("&self [*self]", "no finished anchor"),
        ("[" * 200 + "]" * 200, "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_wrong_yaml(write, blocks, cause):
    path = write(f"- topology: t\n  block:\n    blocks: {blocks}\n")
    assert_refused(read_fleet, path, cause, line=3)


def test_an_alias_bomb_is_refused_unexpanded(write):
    levels = (f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]\n" for n in range(1, 30))
    path = write("- topology: t\n  l0: &l0 x\n" + "".join(levels))
    assert_refused(read_fleet, path, "aliases stand for more than", line=9)
