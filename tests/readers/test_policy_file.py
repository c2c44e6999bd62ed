"""Policy presets and files."""

from pathlib import Path

import pytest

from rackslice import InputFileError, Policy, read_policy
from rackslice._policy_file import PRESETS, write_policy
from tests.readers.support import FILES, assert_refused


def test_presets():
    assert read_policy("lending") == Policy()
    assert read_policy("spares") == Policy(spares=2, lend=False)
    assert read_policy("full") == Policy(spares="pooled", standby="auto", defrag=True)
    for name in ("whole-racks", "best-fit"):
        assert (read_policy(name).spares, read_policy(name).lend) == (0, False)
    with pytest.raises(InputFileError, match="did you mean 'lending'"):
        read_policy("lendng")


def test_a_version_1_file_opens():
    assert read_policy(FILES / "policy-v1.toml") == Policy(
        spares=1, lend=False, standby="auto", risk=0.001, stall_timeout_s=7200, repeat_failures=None
    )


def test_a_path_is_never_a_preset(write, monkeypatch):
    monkeypatch.chdir(write("spares = 5", "full").parent)
    assert read_policy(Path("full")).spares == read_policy("./full").spares == 5
    assert read_policy("full").spares == "pooled"


@pytest.mark.parametrize("name", PRESETS)
def test_a_written_policy_reads_back(tmp_path, name):
    policy = read_policy(name).replace(risk=1e-7, repeat_failures=None, defrag_max_nodes=64)
    write_policy(tmp_path / "p.toml", policy, comment="For a\nfleet\rspares = 9\x00")
    assert read_policy(tmp_path / "p.toml") == policy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spars = 2", "unknown key 'spars'; did you mean 'spares'?"),
        ("Spares = 2", "did you mean 'spares'?"),
        ("drain-deadline = 2", "did you mean 'drain_deadline_s'?"),
        ("[colour]", "unknown key 'colour'; choose from"),
        ('preset = "ful"', "did you mean 'full'?"),
        ("spares = -1", "spares"),
        ("spares = 99999999999999999999999", "spares"),
        ('lend = "yes"', "lend"),
        ("risk = nan", "risk"),
        ("standby = auto", "not valid TOML"),
        ("version = 2", "needs a newer rackslice"),
    ],
)
def test_wrong_files(write, text, cause):
    assert_refused(read_policy, write(f"# spars = 1\npreempt = true\n{text}\n"), cause, line=3)
