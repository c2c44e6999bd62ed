"""`rackslice simulate`, as users run it."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from rackslice import simulate
from tests.commands import error_of, run


def test_with_no_arguments_it_compares_the_policies(cli):
    result = cli("simulate")
    for words in ("whole racks of 18", "best fit", "16+2, swaps and moves", "16+2 with lending"):
        assert words in result.stdout
    assert "protected" in result.stdout
    assert "±" in result.stdout
    assert result.stderr == ""


def test_flags_and_scenario_keys_mean_the_same():
    flags = "--racks 8 --days 30 --seed 3 --runs 2 --slices 6 --borrowers 0.1 --restart-s 5"
    flags += " --fault-model independent --mtbf-h 900 --policy full --policy slurm --json"
    assert json.loads(run("simulate", *flags.split()).stdout) == simulate(
        {
            **{"days": 30, "seed": 3, "runs": 2, "policies": ["full", "slurm"]},
            "fleet": {"racks": 8},
            "training": {"slices": 6},
            "borrowers": {"demand": 0.1},
            "costs": {"restart_s": 5},
            "faults": {"model": "independent", "mtbf_h": 900},
        }
    )


def test_users_own_files_go_in_and_their_names_stay_text(story, tmp_path):
    topology = tmp_path / "topology.conf"
    topology.write_text("BlockName=a Nodes=r0n[00-17]\nBlockName=b Nodes=r1n[00-17]\n")
    jobs = story.jobs((0, 5000, 64), (10, 100, 1), name="\x1b[2J.csv")["trace"]
    faults = story.faults(("r0n03", 100, 900))["trace"]
    files = ("--topology", topology, "--jobs", jobs, "--faults", faults, "--fault-time-unit", "s")
    output = run("simulate", *files, "--job-time-unit", "s").stdout
    for words in ("2 racks, 36 nodes", "Slurm's rule (model)", "ceiling (model)", "under 1 node"):
        assert words in output
    assert "\x1b" not in output


def test_it_writes_a_report(tmp_path):
    run("simulate", "mixed", "--days", 2, "--racks", 12, "--report", tmp_path / "out.html")
    assert "topology-blind ceiling" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--racks 0", "--racks must be a whole number"),
        ("--days nan", "--days must be a number"),
        ("--seed -1", "--seed"),
        ("--racks 22 --slices 23", "--slices must be a whole number from 1 to 22, not 23"),
        ("--fault-nodes 400", "--fault-nodes needs --faults"),
        ("--policy lendng", "did you mean 'lending'"),
        ("--borrowers endles", "--borrowers must be 'none', 'endless' or a share"),
        ("--borrowers 12.5%", "a share from 0 to 1, not '12.5%'"),
        ("--borrowers 0.5 --date-order dmy", "--date-order needs"),
        ("--borrowers -0.5", "--borrowers must be a number from 0 to 1"),
        ("mixed --load 0.5 --backlog 3", "--backlog cannot be given with --load"),
    ],
)
def test_bad_input_is_one_line(arguments, message):
    assert message in error_of("simulate", *arguments.split())


def test_a_missing_file_is_one_line():
    assert "absent.csv: No such file" in error_of("simulate", "--borrowers", "absent.csv", status=1)
    assert "did you mean 'pooling'" in error_of("simulate", "poolin", status=1)


def test_the_borrowers_log_takes_the_options_that_its_errors_suggest(tmp_path):
    (path := tmp_path / "small.csv").write_text("when,duration,gpus\n01/02/2024,600,1\n")
    command = ["simulate", "--racks", 2, "--days", 1, "--runs", 1, "--borrowers", path]
    assert "--job-column submit=" in error_of(*command, status=1)
    command += ["--job-column", "submit=when"]
    assert "--date-order" in error_of(*command, status=1)
    assert "Borrowers: 1 job of small.csv" in run(*command, "--date-order", "dmy").stdout


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_sweep():
    reader, terminal = pty.openpty()
    # Left to finish, this would take hours.
    arguments = ["simulate", "shared-fleet", "--days", "3650", "--runs", "1000"]
    with subprocess.Popen(
        [sys.executable, "-m", "rackslice", *arguments],
        stderr=terminal,
        # A test run in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"0%" not in shown:
                shown += os.read(reader, 1024)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=120) == 130
        finally:
            process.kill()
            os.close(reader)
