"""Hostlists, by example and against a slow model."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackslice import InvalidValueError
from rackslice._formats.slurm.hostlist import Hostlist, compress_hostlist, expand_hostlist

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
words = st.text("abn-_.019é%", max_size=3)
ranges = st.tuples(st.integers(0, 1100), st.integers(0, 4), st.integers(1, 5))
brackets = st.tuples(st.lists(ranges, min_size=1, max_size=3), words)
items = st.tuples(words, st.lists(brackets, max_size=2)).filter(any)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("a, b c,,", "a b c"),
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n0[8-10]", "n08 n09 n010"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("n[1, 3-4]-ib,m", "n1-ib n3-ib n4-ib m"),
        ("[9-10]", "9 10"),
    ],
)
def test_examples(text, names):
    assert expand_hostlist(text) == names.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[3-1]", "runs backwards"),
        ("n[a-c]", "not a number"),
        ("n[]", "not a number"),
        ("n[1,]", "not a number"),
        ("n[\u0661]", "not a number"),
        ("n[1", "unmatched"),
        ("n1]", "unmatched"),
        ("n[[1]]", "unmatched"),
        ("n[1-999999999999]", "8,388,608 nodes"),
        ("n" + "[0-9]" * 500, "8,388,608 nodes"),
        ("n" * 1000 + "[1-8000000]", "bytes"),
        ("n" * 1025, "1,024 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_come_before_expansion(text, cause):
    with pytest.raises(InvalidValueError, match=cause):
        Hostlist(text)


def test_four_million_names_are_within_the_limit():
    assert Hostlist("r[1-250000]n[01-18]").count == 4_500_000


@seeded
@given(st.lists(items, max_size=3))
def test_expansion_matches_a_model(parts):
    texts, names = [], []
    for prefix, groups in parts:
        choices = []
        texts.append(prefix)
        for spans, suffix in groups:
            written = (f"{low:0{width}}-{low + more}" for low, more, width in spans)
            texts[-1] += f"[{','.join(written)}]{suffix}"
            choices.append(
                [
                    f"{low + i:0{width}}{suffix}"
                    for low, more, width in spans
                    for i in range(more + 1)
                ]
            )
        names += [prefix + "".join(choice) for choice in product(*choices)]
    hostlist = Hostlist(",".join(texts))
    assert hostlist.names() == names
    assert hostlist.count == len(names)
    assert hostlist.characters >= sum(map(len, names))


@seeded
@given(st.lists(st.text("n019", min_size=1, max_size=4) | st.integers(7, 12).map("n{}".format)))
def test_compression_keeps_every_name_in_order(names):
    assert expand_hostlist(compress_hostlist(names)) == names


@seeded
@given(st.text("n[],-0129 ", max_size=12))
def test_any_text_expands_or_is_refused(text):
    try:
        hostlist = Hostlist(text)
    except InvalidValueError:
        return
    assert hostlist.count > 10_000 or len(hostlist.names()) == hostlist.count


def test_compression():
    assert compress_hostlist(["n09", "n10", "n11", "n13", "m", "n1"]) == "n[09-11,13],m,n1"
    assert compress_hostlist(f"n{n}" for n in range(70_000)) == "n[0-65535,65536-69999]"
    with pytest.raises(InvalidValueError, match="cannot be written"):
        compress_hostlist(["a,b"])


def test_a_backward_range_over_two_lines_is_one_line_of_error():
    with pytest.raises(InvalidValueError, match="the range 018-3 in"):
        expand_hostlist("n[018-\n3 ]")
