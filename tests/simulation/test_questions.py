"""An operator's own questions: prices, sweeps, and job logs that say more than a size."""

import json

import pytest

from rackslice import InputFileError, simulate
from tests.commands import error_of, run
from tests.simulation.stories import node_seconds

QUIET = ["--racks", 4, "--days", 1, "--fault-model", "none"]
SMALL = {"days": 20, "runs": 1, "fleet": {"racks": 6}, "policies": ["spares", "full"]}


def work(result):
    return [policy["percent"]["protected"]["mean"] for policy in result["policies"]]


def test_a_price_turns_gpu_hours_into_money():
    command = ["simulate", *QUIET, "--policy", "spares", "--policy", "lending"]
    command += ["--gpu-hour-price", 2.5, "--borrowed-price", 1]
    kept, lent = json.loads(run(*command, "--json").stdout)["policies"]
    # 64 nodes work and 8 are spares, each with 4 GPUs for 24 hours.
    assert (kept["worth"]["protected"], kept["worth"]["reserve"]) == (15_360, 1920)
    assert (lent["worth"]["borrowed"], lent["worth"]["reserve"]) == (768, 0)
    output = run(*command).stdout
    assert "16,128 +768 768 0 0 0" in " ".join(output.split())
    assert "A GPU-hour is worth 2.5, and a borrowed one 1." in output


def test_a_sweep_is_the_same_scenario_at_each_value():
    sweep = {"setting": "costs.restart_s", "values": [60, 3000]}
    result = simulate(SMALL | {"sweep": sweep})
    assert result["sweep"] == sweep
    assert result["results"] == [simulate(SMALL | {"costs": {"restart_s": s}}) for s in (60, 3000)]
    assert work(result["results"][0]) > work(result["results"][1])


@pytest.mark.parametrize("name", ["slices", "--slices", "training.slices"])
def test_a_sweep_takes_a_flag_or_a_key(name):
    output = run("simulate", *QUIET, "--policy", "spares", f"--sweep={name}=1, 3").stdout
    assert "16+2, swaps and moves 22.2 66.7" in " ".join(output.split())
    assert "At 3: Training: 1 endless job of 3 slices" in output


def test_a_policys_field_is_swept_on_presets_and_files_alike(tmp_path):
    (path := tmp_path / "mine.toml").write_text("standby = 3\n")
    given = ["--policy", "lending", "--policy", path, "--sweep", "standby=0,2", "--json"]
    none, two = json.loads(run("simulate", *QUIET, *given).stdout)["results"]
    assert work(none) + work(two) == pytest.approx([800 / 9, 800 / 9, 400 / 9, 400 / 9])


def test_a_files_sweep_may_vary_one_policy(tmp_path):
    (path := tmp_path / "sweep.toml").write_text(
        'policies = ["mine", "lending"]\n[policy.mine]\n'
        '[sweep]\nsetting = "policy.mine.lend"\nvalues = [false, true]\n'
    )
    results = json.loads(run("simulate", path, *QUIET, "--json").stdout)["results"]
    lends = [[policy["settings"]["lend"] for policy in each["policies"]] for each in results]
    assert lends == [[False, True], [True, True]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gpu-hour-price -1", "--gpu-hour-price must be a number from 0"),
        ("--borrowed-price 1", "--borrowed-price needs --gpu-hour-price"),
        ("--borrower-qos low", "--borrower-qos needs --jobs"),
        ("--sweep racks", "takes one SETTING=A,B"),
        ("--sweep racks=1,2 --sweep days=1,2", "takes one SETTING=A,B"),
        ("--sweep racks=4", "--sweep must list 2 to 100 values"),
        ("--sweep rakcs=4,8", "did you mean 'racks'"),
        ("--sweep costs.restart=4,8", "did you mean 'restart_s'"),
        ("--sweep cost.restart_s=4,8", "did you mean 'costs'"),
        ("--sweep costs.=4,8", "must name a setting"),
        ("--sweep racks=4,many", "--sweep fleet.racks must be a whole number"),
        ("--sweep days=1,1e999", "must be finite"),
        ("--sweep standby=1,-1", "standby is wrong"),
        ("--sweep policy.ful.risk=0.1,0.2", "names no [policy.ful] table"),
    ],
)
def test_bad_input_is_one_line(arguments, message):
    assert message in error_of("simulate", *arguments.split())


def test_a_wrong_sweep_in_a_file_is_named_with_its_line(tmp_path):
    (path := tmp_path / "wrong.toml").write_text('[sweep]\nsetting = "preset"\nvalues = [1, 2]\n')
    with pytest.raises(InputFileError, match=r"line 2: sweep\.setting must name a setting"):
        simulate(path)


@pytest.mark.parametrize("policy", ["best-fit", "slurm"])
@pytest.mark.parametrize(("cell", "ran_s"), [("9", 1000), ("18", 1000), ("", 0), ("36", 0)])
def test_a_logged_slice_size_decides_what_fits(story, tmp_path, policy, cell, ran_s):
    # Two racks hold 36 nodes in slices of 9 or 18. Slices of 16 leave a tail of 4 over.
    (path := tmp_path / "jobs.csv").write_text(
        f"submit,duration,nodes,slice size\n0,1000,36,{cell}"
    )
    result = story.run(policy, racks=2, jobs={"trace": path})
    assert node_seconds(result, "protected") == 36 * ran_s
    assert result["counts"]["too_large"] == (not ran_s)


def test_a_qos_makes_borrowers(story, tmp_path):
    (path := tmp_path / "sacct.txt").write_text(
        "JobID|Submit|Elapsed|NNodes|QOS\n"
        "1|2026-01-01T00:00:00|01:00:00|16|normal\n"
        "2|2026-01-01T00:00:00|00:30:00|2|Scavenger\n"
    )
    result = story.run("lending", jobs={"trace": path, "borrower_qos": "scavenger"})
    assert node_seconds(result, "protected") == 16 * 3600
    assert node_seconds(result, "borrowed") == 2 * 1800

    result = run("simulate", *QUIET, "--jobs", path, "--borrower-qos", "scavenger")
    assert "Borrowers: 1 job of sacct.txt" in result.stdout
    assert "a job has slices of 16 (1 of 1)" in result.stdout
    assert result.stderr.count("qos from 'QOS'") == 1
    (scenario := tmp_path / "scenario.toml").write_text('[jobs]\nborrower_qos = "scavenger"\n')
    assert "give --borrower-qos" in error_of("simulate", scenario, "--jobs", path, status=1)


def test_a_run_that_ends_before_its_job_log_says_so(story):
    jobs = story.jobs((0, 10, 4), (200_000, 10, 4))
    notes = simulate({"days": 1, "fleet": {"racks": 1}, "jobs": jobs})["notes"]
    assert "the run ends before the log has submitted 1 job" in notes


def test_the_default_comparison_has_an_elastic_baseline_and_says_who_is_elastic():
    result = simulate({"days": 20, "runs": 1, "fleet": {"racks": 6}})
    elastic = [each for each in result["policies"] if each["settings"]["elastic"]]
    assert {"model": "requeue", "slice_size": None}.items() <= elastic[-1]["settings"].items()
    titles = "; ".join(each["title"] for each in elastic)
    assert any(line.endswith(f"under any scheduler: {titles}.") for line in result["description"])


def test_what_is_made_of_an_operators_logs_is_said(tmp_path):
    (jobs := tmp_path / "jobs.csv").write_text(
        "submit,duration_s,nodes,gpus\n2025-01-01 00:00,60,1,4\n"
        "2025-04-01 00:00,60,4,4\n2025-04-02 00:00,60,2,4\n"
    )
    (events := tmp_path / "events.txt").write_text(
        "NodeName|TimeStart|TimeEnd|State\nn1|2025-01-02T00:00:00|2025-01-03T00:00:00|DRAIN\n"
        "n2|2025-01-02T00:00:00|2025-01-03T00:00:00|DOWN*\n"
    )
    logs = {"jobs": {"trace": jobs}, "faults": {"trace": events, "nodes": 36}}
    result = simulate({"fleet": {"racks": 2}, "policies": ["slurm"], **logs})
    said = "\n".join([*result["notes"], *result["assumptions"]])
    assert "no job is submitted for 90 days in a row, of the run's 91" in said
    assert "2 of 3 have another number of nodes than in jobs.csv" in said
    assert "took 1 drain for outages" in said
