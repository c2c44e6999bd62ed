"""Scenario files and presets, and what they say when they are wrong."""

from pathlib import Path

import pytest

from rackslice import InputFileError, InvalidValueError, Topology, simulate
from rackslice._simulation.presets import SCENARIOS
from rackslice._simulation.scenario import build_scenario
from rackslice._simulation.sweep import run_scenario
from tests.simulation.stories import fleet, node

SMALL = {"days": 20, "runs": 2, "fleet": {"racks": 6}}


def test_a_version_1_file_runs():
    result = simulate(Path(__file__).with_name("scenario-v1.toml"))
    assert (result["racks"], result["days"], result["seed"], result["runs"]) == (12, 3, 7, 2)
    slurm, careful, _ = result["policies"]
    assert slurm["title"].endswith("(model)")
    expected = {"standby": 1, "lend": False, "elastic": True, "repeat_failures": None}
    assert expected.items() <= careful["settings"].items()


@pytest.mark.parametrize("preset", SCENARIOS)
def test_every_preset_runs(preset):
    for policy in simulate({"preset": preset, "days": 1, "runs": 1})["policies"]:
        assert policy["percent"]["protected"]["mean"] > 10


def test_a_seed_repeats_and_a_sweep_is_the_mean_of_its_seeds():
    both = simulate(SMALL)
    assert both == simulate(SMALL)
    first, second = (simulate({**SMALL, "runs": 1, "seed": seed}) for seed in (0, 1))
    for swept, *alone in zip(both["policies"], first["policies"], second["policies"], strict=True):
        low, high = sorted(policy["percent"]["down"]["mean"] for policy in alone)
        assert low < high
        spread = swept["percent"]["down"]
        assert (spread["min"], spread["mean"], spread["max"]) == (low, (low + high) / 2, high)


def test_the_map_is_bounded_and_agrees_with_the_buckets():
    scenario = {
        "runs": 1,
        "policies": ["full"],
        "faults": {"mtbf_h": 500, "repair_h": 10},
        "days": 100,
    }
    (policy,) = run_scenario(build_scenario(scenario), maps=True).policies
    cells = [cell for rack in policy.map.down for cell in rack]
    assert 100 * sum(cells) / len(cells) == pytest.approx(policy.percent["down"].mean, abs=0.05)
    assert {event.kind for event in policy.map.events} == {"failure", "swap", "move"}
    assert len(policy.map.events) <= 4000 < len(policy.map.events) + policy.map.events_omitted


def test_an_interruption_stops_the_runs():
    def interrupt(share):
        if share > 0:
            raise KeyboardInterrupt

    # Left to finish, this would take hours.
    scenario = build_scenario({"preset": "shared-fleet", "days": 3650, "runs": 1000})
    with pytest.raises(KeyboardInterrupt):
        run_scenario(scenario, progress=interrupt)


def test_files_are_found_beside_the_scenario(tmp_path):
    (tmp_path / "racks.conf").write_text("BlockName=a Nodes=n[1-8]\nBlockName=b Nodes=n[9-15]\n")
    (tmp_path / "mine.toml").write_text("spares = 1\n")
    path = tmp_path / "scenario.toml"
    path.write_text('days = 1\npolicies = ["mine.toml"]\n[fleet]\ntopology = "racks.conf"\n')
    result = simulate(path)
    assert (result["nodes"], result["policies"][0]["settings"]["spares"]) == (15, 1)


def test_outages_on_unknown_nodes_are_reported(story):
    faults = story.faults(("stranger", 0, 100), (node(0, 1), 0, 100))
    result = simulate({"fleet": fleet(1), "faults": faults})
    assert result["runs"] == 1
    assert any("left out 1 outage" in note and "'stranger'" in note for note in result["notes"])


@pytest.mark.parametrize("size", [1, 2, 3, 8, 36, 128])
def test_the_defaults_suit_racks_of_any_size(size):
    tree = {f"r{rack}": [node(rack, index) for index in range(size)] for rack in range(3)}
    scenario = {"days": 5, "runs": 1, "fleet": {"topology": Topology(tree, gpus_per_node=8)}}
    whole_racks, best_fit, *_ = simulate(scenario)["policies"]
    assert whole_racks["settings"]["slice_size"] == size
    assert best_fit["percent"]["protected"]["mean"] > 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dais = 3", "line 1: dais is an unknown key; did you mean 'days'"),
        ("days = 3\n[costs]\nrestart = 1", "line 3: costs.restart .* did you mean 'restart_s'"),
        ("[policy.x]\nspare = 1", "line 2: policy.x.spare .* did you mean 'spares'"),
        ("[policy.x]\nspares = -1", "line 2: policy.x.spares .*-1"),
        ("[policy.x]\npreset = 'ful'", "did you mean 'full'"),
        ("[policy.slurm]\nspares = 'pooled'", "cannot be elastic or pool"),
        ("version = 2", "needs a newer rackslice"),
        ("preset = 'mixd'", "did you mean 'mixed'"),
        ("policies = ['lendng']", "did you mean 'lending'"),
        ("policies = []", "at least one"),
        ("policies = [3]", "not 3"),
        ("policies = [['a']]", "must be a file's path"),
        ("days = nan", "days must be a number .* not nan"),
        ("days = true", "not True"),
        ("runs = 1.5", "runs must be a whole number"),
        ("fleet = 3", "fleet must be a table"),
        ("[fleet]\nracks = 0", "line 2: fleet.racks .* not 0"),
        ("[fleet]\nracks = 2\ntopology = 'x'", "cannot be given with fleet.racks"),
        ("[faults]\nnodes = 400", "needs faults.trace"),
        ("[faults]\nmodel = 'independent'\nmtbf_h = 0.01\nrepair_h = 0", "the limit is"),
        ("[training]\nslices = 57", "from 1 to 56, not 57"),
        ("[training]\nslice_size = 19", "from 1 to 18, not 19"),
        ("[training]\nmin_slices = 5\nmax_slices = 4", "from 1 to 4, not 5"),
        ("[training]\nmin_slices = 57", "min_slices .* not 57"),
        ("[jobs]\nload = 0.5", "needs a mix"),
        ("[jobs]\nmix = []", "at least one job size"),
        ("[jobs]\nmix = [{weight = 1}]", "nodes or gpus"),
        ("[borrowers]\ndemand = 2", "from 0 to 1, not 2"),
        ("[borrowers]\ntrace = 'absent.csv'", "absent.csv"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(tmp_path, text, message):
    path = tmp_path / "wrong.toml"
    path.write_text(text)
    with pytest.raises(InputFileError, match=message):
        simulate(path)


def test_a_backlog_of_jobs_that_never_fit_is_an_error():
    with pytest.raises(InvalidValueError, match="too large for this fleet"):
        simulate({**SMALL, "jobs": {"mix": [{"nodes": 500}], "backlog": 1}})


@pytest.mark.parametrize(("size", "title"), [(8, "8+2"), (17, "17+1"), (18, "18+0")])
def test_a_preset_keeps_only_the_spares_that_its_slice_leaves(size, title):
    scenario = {"days": 2, "runs": 1, "fleet": {"racks": 8}, "training": {"slice_size": size}}
    spares, full = simulate(scenario | {"policies": ["spares", "full"]})["policies"]
    assert spares["title"].startswith(title)
    assert spares["counts"]["too_large"] == full["counts"]["too_large"] == 0


def test_a_table_named_auto_starts_from_the_preset_only_if_it_says_so():
    def spares(**more):
        (contender,) = build_scenario({**SMALL, "policies": ["auto"], **more}).contenders
        return contender.policy.spares

    assert spares() == spares(policy={"auto": {"preset": "auto"}}) == "auto"
    assert spares(policy={"auto": {"standby": "auto"}}) == 2
