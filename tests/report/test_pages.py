"""Reports as files: what is in them, and how the commands refuse to write them."""

import subprocess
import sys

import pytest

from tests.commands import error_of, run

WITHOUT_PLOTLY = "import sys; sys.modules['plotly'] = None; from rackslice._cli import main; main()"


def run_without_plotly(*arguments, cwd):
    command = [sys.executable, "-c", WITHOUT_PLOTLY, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)


@pytest.mark.parametrize("command", ["plan", "simulate"])
def test_a_missing_extra_is_one_line_and_no_file(command, tmp_path):
    result = run_without_plotly(command, "--racks", "4", "--report", "out.html", cwd=tmp_path)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "'.[report]'" in line
    assert not list(tmp_path.iterdir())


def test_planning_needs_no_extra(tmp_path):
    assert "2,037" in run_without_plotly("plan", "--racks", "128", cwd=tmp_path).stdout


@pytest.mark.parametrize("path", ["absent/out.html", ".", ""])
def test_a_bad_path_is_refused_before_the_work(path):
    assert "--report" in error_of("plan", "--racks", 4, "--report", path)


def test_a_plans_page_holds_its_check_and_how_its_log_was_read(tmp_path):
    (log := tmp_path / "faults.csv").write_text("host,start,end\na,0,900000\nb,100,3000000\n")
    given = ["--racks", 2, "--faults", log, "--fault-nodes", 36, "--fault-time-unit", "s"]
    run("plan", *given, "--check", "--report", tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert "The simulation agrees" in page
    assert "read node from &#39;host&#39;" in page


def test_the_same_plan_gives_the_same_bytes(cli, tmp_path):
    # In two processes, whose hash seeds differ.
    cli("plan", "--racks", 128, "--report", tmp_path / "a.html")
    run("plan", "--racks", 128, "--report", tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()
