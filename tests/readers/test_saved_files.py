"""Files as people really save them give the same result as clean ones."""

import bz2
import csv
import gzip
import io
import lzma
import re

import pytest
from xopen import xopen

from rackslice import read_policy
from rackslice._formats.fleet import read_fleet, read_health
from rackslice._formats.logs.faults import read_faults
from rackslice._formats.logs.jobs import read_jobs
from rackslice._formats.text import limits
from tests.readers.support import FILES, assert_refused, columns_of


def fleet(path):
    result = read_fleet(path)
    return {rack: set(nodes) for rack, nodes in result.topology.racks.items()}, result.health


def jobs(path):
    return columns_of(read_jobs(path))


def faults(path):
    return columns_of(read_faults(path))


TABLES = {"fleet.csv": fleet, "jobs.csv": jobs, "faults.csv": faults}
SAMPLES = {
    **TABLES,
    **dict.fromkeys(
        ("block.conf", "tree.conf", "topology.yaml", "nodes.json", "nodes.yaml"), fleet
    ),
    **dict.fromkeys(("sacct.txt", "jobs.swf"), jobs),
    **dict.fromkeys(("events.json", "sacctmgr.txt"), faults),
    "sinfo.txt": read_health,
}
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "bzip2 -1": lambda text: bz2.compress(text.encode(), 1),
    "gzip in two parts": lambda text: b"".join(
        gzip.compress(t.encode()) for t in (text[:9], text[9:])
    ),
    "xz": lambda text: lzma.compress(text.encode()),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "a title": lambda text: "Export of 1 March, by node\n\n" + text,
    "a prompt": lambda text: "$ kubectl get nodes -o=wide\n" + text,
    "a code fence": lambda text: f"```\n{text}```\n",
}


def joined(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def with_decimal_commas(rows):
    return [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


EXPORTS = {
    "semicolons": lambda rows: joined(with_decimal_commas(rows), ";"),
    "sep line": lambda rows: "sep=;\n" + joined(rows, ";"),
    "tabs": lambda rows: joined(rows, "\t"),
    "quoted pipes": lambda rows: joined(rows, "|", quoting=csv.QUOTE_ALL),
    "upper case": lambda rows: joined([[cell.upper() for cell in rows[0]], *rows[1:]]),
    "padding": lambda rows: joined([[f" {cell}\xa0" for cell in row] for row in rows]),
    "title rows": lambda rows: joined([["Site: east", "", ""], ["Date: today"], [], *rows]),
    "empty rows": lambda rows: joined([*rows[:2], [""] * len(rows[0]), *rows[2:]]),
    "unsorted": lambda rows: joined([rows[0], *rows[:0:-1]]),
    "columns reversed": lambda rows: joined([row[::-1] for row in rows]),
    "index column": lambda rows: joined([[n or "", *row] for n, row in enumerate(rows)]),
    "a total": lambda rows: joined([*rows, ["Total:", *["12"] * (len(rows[0]) - 1)]]),
    "a comment mark as a cell": lambda rows: joined([["#", *rows[0]], *rows[1:]]),
    "numbered rows": lambda rows: joined([[n or "#", *row] for n, row in enumerate(rows)]),
    "header twice": lambda rows: joined([*rows[:2], rows[0], *rows[2:]]),
}


def sample(name):
    return (FILES / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_any_file(write, name, saving):
    read = SAMPLES[name]
    assert read(write(SAVINGS[saving](sample(name)))) == read(FILES / name)


@pytest.mark.parametrize(
    "saving", [name for name in SAVINGS if name not in ("a title", "a prompt")]
)
def test_a_policy_file(write, saving):
    saved = write(SAVINGS[saving](sample("policy-v1.toml")))
    assert read_policy(saved) == read_policy(FILES / "policy-v1.toml")


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("name", TABLES)
def test_any_table(write, name, export):
    rows = list(csv.reader(sample(name).splitlines()))
    assert TABLES[name](write(EXPORTS[export](rows))) == TABLES[name](FILES / name)


@pytest.mark.parametrize("odd_row", [498, 499, 500, 501])
def test_odd_rows_in_a_long_table(write, odd_row):
    """Rows are read in bulk, 500 lines at a time, so the odd ones straddle that boundary."""
    rows = [[n, 1, 1, "x"] for n in range(1200)]
    rows[odd_row][3] = "two\nlines"
    rows.insert(1000, ["", "", "", ""])
    log = read_jobs(write(joined([["submit", "duration", "nodes", "note"], *rows])))
    assert log.submit_s.tolist() == list(range(1200))
    assert log.notes == (
        f"a quoted cell runs over several lines in 1 row (first on line {odd_row + 2})",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04....", "save the sheet as CSV"),
        (b"\xd0\xcf\x11\xe0....", "save it as plain .xlsx"),
        (b"\x1f\x8b\x08" + bytes(7) + b"not deflated", "damaged"),
        (b"BZh1 not packed", "damaged"),
        (b"\xfd7zXZ\x00 not packed", "damaged"),
        (b"\x28\xb5\x2f\xfd not packed", "damaged"),
        (b"node,rack\nn\0,a", "not a text file"),
        (gzip.compress(b"node,rack\nn1,a", mtime=0)[:-6], "cut short"),
        ("node,rack".encode("utf-16")[:-1], "cut short"),
    ],
)
def test_unreadable_files(write, content, cause):
    assert_refused(read_fleet, write(content), cause)


def test_compression_goes_by_the_content_and_never_by_the_name(write, tmp_path):
    with xopen(tmp_path / "jobs.zst", "w", threads=0) as file:
        file.write(sample("jobs.csv"))
    packed = write((tmp_path / "jobs.zst").read_bytes(), "packed.gz")
    assert jobs(packed) == jobs(write(sample("jobs.csv"), "plain.gz")) == jobs(FILES / "jobs.csv")


def test_missing_files(tmp_path):
    assert_refused(read_fleet, tmp_path / "absent", "No such file")
    assert_refused(read_jobs, tmp_path, "directory")


def test_the_size_limit_holds_after_decompression(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10_000)
    assert_refused(read_jobs, write(b"a" * 10_001), "limit of 10,000 bytes")
    assert_refused(read_jobs, write(gzip.compress(b"a" * 1_000_000)), "limit of 10,000 bytes")
