"""Groups, and a job's own spares, exclusive racks and levels, under every model."""

import pytest

from rackslice import InputFileError, InvalidValueError, Topology, simulate
from tests.simulation.stories import DAY_S, node, node_seconds

MODELS = ["slurm", "best-fit", "lending"]
TWO_BLOCKS = {"topology": Topology.nvl72(4, racks_per_block=2)}


def training(jobs=1, slices=1, slice_size=4, **rest):
    return {"jobs": jobs, "slices": slices, "slice_size": slice_size, **rest}


def working_nodes(result):
    return result["gpu_hours"]["protected"] / 24 / 4


@pytest.mark.parametrize("policy", [*MODELS, "blind"])
def test_a_group_starts_together_or_not_at_all(story, policy):
    assert working_nodes(story.run(policy, training=training(3, slice_size=8))) == 16
    result = story.run(policy, training=training(3, slice_size=8, group=True))
    assert (working_nodes(result), result["counts"]["too_large"]) == (0, 3)


@pytest.mark.parametrize("policy", MODELS)
def test_a_group_stays_within_a_rack(story, policy):
    for jobs, nodes in ((2, 16), (3, 0)):
        jobs_ = training(jobs, slice_size=8, group={"within": "rack"})
        assert working_nodes(story.run(policy, racks=2, training=jobs_)) == nodes


@pytest.mark.parametrize(("policy", "fits"), [("lending", 0), ("best-fit", 0), ("blind", 1)])
def test_levels_bind_every_model_but_the_blind_one(story, policy, fits):
    def nodes(**jobs):
        return working_nodes(story.run(policy, 4, fleet=TWO_BLOCKS, training=training(**jobs)))

    assert nodes(slices=2, spread="block") == nodes(jobs=2, group={"spread": "block"}) == 8
    assert nodes(slices=3, spread="block") == nodes(jobs=3, group={"spread": "block"}) == 12 * fits
    assert nodes(slices=3, slice_size=16, within="block") == 48 * fits


@pytest.mark.parametrize("policy", MODELS)
def test_a_spread_job_needs_a_rack_for_each_slice(story, policy):
    for slices, nodes in ((2, 8), (3, 0)):
        jobs = training(slices=slices, spread=True)
        assert working_nodes(story.run(policy, racks=2, training=jobs)) == nodes


@pytest.mark.parametrize("policy", MODELS)
def test_an_exclusive_job_shares_with_no_job_and_no_borrower(story, policy):
    jobs = training(3, exclusive=True)
    result = story.run(policy, racks=2, training=jobs, borrowers={"demand": "endless"})
    assert (working_nodes(result), result["gpu_hours"]["borrowed"]) == (8, 0)


@pytest.mark.parametrize(("policy", "requeues"), [("slurm", 2), ("best-fit", 2), ("spares", 0)])
def test_a_failure_requeues_the_whole_group_under_a_baseline(story, policy, requeues):
    faults = story.faults((node(0, 0), 900, 1000))
    result = story.run(policy, training=training(2, group=True), faults=faults)
    assert result["counts"]["requeues"] == requeues
    assert node_seconds(result, "lost") == 4 * 900 * max(requeues, 1)


def test_a_jobs_own_spares_replace_the_policys(story):
    whole = story.run("spares", training=training(slice_size=18, spares=0))
    assert (working_nodes(whole), whole["settings"]["spares"]) == (18, 2)
    wary = story.run("spares", training=training(4, spares=6))
    assert (working_nodes(wary), node_seconds(wary, "reserve")) == (12, 6 * DAY_S)


@pytest.mark.parametrize("policy", ["slurm", "best-fit", "blind"])
def test_a_baseline_is_not_made_to_keep_spares_that_it_cannot_use(story, policy):
    assert working_nodes(story.run(policy, training=training(4, spares=6))) == 16


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ({"nodes": 32, "spread": "block"}, "jobs.mix.spread"),
        ({"group": [{"nodes": 2}, {"nodes": 2}], "spread": "rack"}, "jobs.mix.spread"),
        ({"group": [{"nodes": 2}, {"nodes": 2}], "within": "block"}, "jobs.mix.within"),
        ({"group": [{"nodes": 2}, {"nodes": 2, "preemptible": True}]}, "group.preemptible"),
    ],
)
def test_slurm_is_left_out_of_what_it_cannot_run(entry, key):
    scenario = {"days": 0.2, "runs": 1, "fleet": TWO_BLOCKS, "jobs": {"mix": [entry]}}
    result = simulate(scenario)
    names = [policy["name"] for policy in result["policies"]]
    assert names == ["best-fit", "spares", "lending", "full", "auto", "blind"]
    assert any("left out 'slurm'" in note and key in note for note in result["notes"])
    with pytest.raises(InvalidValueError, match=f"Slurm model cannot run .*{key}"):
        simulate(scenario | {"policies": ["slurm"]})


@pytest.mark.parametrize("with_slurm", [True, False])
def test_everything_at_once_adds_up_to_the_fleet(with_slurm):
    mix = [
        {"gpus": 1, "weight": 5},
        {"gpus": 2, "exclusive": True},
        {"nodes": 18, "slice_size": 18, "spares": 0},
        {"nodes": 8, "slice_size": 4, "spread": True, "spares": 3},
        {"group": [{"nodes": 2}, {"nodes": 8}], "within": "rack"},
        {"group": [{"nodes": 3, "exclusive": True}, {"nodes": 16}, {"nodes": 1}]},
    ]
    if not with_slurm:
        mix += [
            {"group": [{"nodes": 16}, {"nodes": 4, "slice_size": 2, "preemptible": True}]},
            {"group": [{"nodes": 4}, {"nodes": 4}], "spread": "block"},
        ]
    plan = [
        {"racks": [f"block-{rack // 4}/rack-{rack}"], "at_h": 10 + 7 * rack, "duration_h": 9}
        for rack in range(4)
    ]
    scenario = {
        "days": 4,
        "fleet": {"topology": Topology.nvl72(8, racks_per_block=4)},
        "faults": {"mtbf_h": 300, "repair_h": 5},
        "jobs": {"mix": mix, "load": 0.6},
        "borrowers": {"demand": 0.2},
        "maintenance": plan,
    }
    policies = simulate(scenario)["policies"]
    assert len(policies) == 6 + with_slurm
    for policy in policies:
        assert sum(share["mean"] for share in policy["percent"].values()) == pytest.approx(100)
        assert policy["percent"]["down"] == pytest.approx(policies[0]["percent"]["down"])
        assert policy["percent"]["protected"]["mean"] > 20
        assert policy["counts"]["too_large"] == 0


def test_auto_is_compared_by_default():
    policies = simulate({"days": 1, "runs": 1, "fleet": {"racks": 4}})["policies"]
    assert (policies[6]["name"], policies[6]["settings"]["spares"]) == ("auto", "auto")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nspares = 16", "line 2: training.spares must be a whole number from 0 to 15"),
        ("[training]\nexclusive = 1", "training.exclusive must be true or false"),
        ("[training]\nspread = 'blok'", "training.spread cannot be 'blok'; did you mean 'block'"),
        ("[training]\nspread = 'block'", "training.slices must be given"),
        ("[training]\ngroup = 'yes'", "training.group must be true, false or a table"),
        ("[training]\ngroup = {whithin = 'rack'}", "training.group.whithin is an unknown key"),
        ("[jobs]\nmix = [{group = []}]", "jobs.mix.group must list at least one job"),
        ("[jobs]\nmix = [{group = [{gpus = 1}]}]", "jobs.mix.group.gpus is an unknown key"),
        ("[jobs]\nmix = [{group = [{}]}]", "jobs.mix.group.nodes must be given"),
        ("[jobs]\nmix = [{nodes = 1, group = [{nodes = 1}]}]", "and only one"),
        ("[jobs]\nmix = [{spares = 1, group = [{nodes = 1}]}]", "jobs.mix.spares belongs to each"),
        ("[jobs]\nmix = [{group = [{nodes = 1, preemptible = true}]}]", "not preemptible"),
        ("[maintenance]\nat_h = 1", "maintenance must be a list of tables"),
        ("[policy.slurm]\nspares = 'auto'", "policy.slurm.model .* must be a count"),
    ],
)
def test_a_wrong_request_is_named_with_its_cause(tmp_path, text, message):
    path = tmp_path / "wrong.toml"
    path.write_text(text)
    with pytest.raises(InputFileError, match=message):
        simulate(path)
