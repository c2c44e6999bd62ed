"""Slurm says who runs next, and whom it would not start, on the model of Slurm."""

import pytest

from rackslice import Policy
from rackslice._slurm import partitions
from tests.slurm.stage import Stage

ACCOUNTS = """\
ClusterName=c Account=root UserName= ID=1 ParentAccount= GrpJobs=N(3)
ClusterName=c Account=lab UserName= ID=2 ParentAccount=root(1) {lab}
ClusterName=c Account=team UserName= ID=3 ParentAccount=lab(2) MaxJobs=0(0)
ClusterName=c Account=team UserName=ann(1000) Partition= ID=1000 ParentAccount= {user}
QOS=low(2) {qos} Account Limits= team={{{account}}} User Limits= bo(1)={{MaxJobsPU=0(0)}} ann(1000)={{{member}}}
QOS=part(3) MaxJobs= {part}
"""  # noqa: E501


@pytest.fixture
def stage(monkeypatch):
    stage = Stage(monkeypatch, policy=Policy(spares=2, preempt=True))
    yield stage
    assert stage.log("error") == []


def set_limits(stage, **limits):
    empty = dict.fromkeys(("lab", "user", "qos", "account", "member", "part"), "")
    stage.slurm.limits = ACCOUNTS.format(**empty | limits)


def order_of(stage, jobs):
    """End each job as it starts."""
    order = []
    for _ in range(6 * len(jobs)):
        for job in stage.slurm.jobs.values():
            if job.state == "RUNNING":
                order += [jobs.index(job)] if job in jobs else []
                stage.slurm.end(job)
        stage.wait(1)
    return order


def test_the_order_follows_slurms_priority_as_that_changes_and_after_the_adapters_own(stage):
    stage.start(48, priority=1, qos="high")
    jobs = [stage.slurm.submit(48, priority=it) for it in (5, 9, 5, 2)]
    jobs.append(stage.slurm.submit(48, priority=1, qos="high"))
    stage.wait(5)
    assert all(job.gains_age and not job.held for job in jobs)
    jobs[3].priority = 4_000_000_000
    assert order_of(stage, jobs) == [4, 3, 1, 0, 2]


def test_a_partitions_tier_counts_before_priority(stage):
    stage.slurm.partitions["first"] = "PriorityTier=2"
    stage.start(48)
    jobs = [stage.slurm.submit(48, priority=9), stage.slurm.submit(16, partition="first")]
    jobs[1].priority = 1
    stage.wait(3)
    assert order_of(stage, jobs) == [1, 0]


def test_only_the_adapters_priority_preempts_and_a_repair_comes_before_the_queue(stage):
    job = stage.start(48, priority=1)
    eager = stage.slurm.submit(16, priority=10**9)
    stage.slurm.set_down(*stage.slurm.racks["r0"][:3])
    stage.wait(100, step_s=10)
    stage.slurm.resume("n001")
    stage.wait(4)
    assert (job.state, job.restarts, eager.state) == ("RUNNING", 1, "PENDING")
    urgent = stage.slurm.submit(48, qos="high")
    stage.wait(6)
    assert (urgent.state, job.reservation, job.pin) == ("RUNNING", "rackslice-queue", [])


def test_a_throttled_array_has_nodes_for_one_task_and_few_commands(stage):
    tasks = stage.slurm.submit_array(1000, 16, throttle=1)
    stage.wait(3)
    stage.start(32)
    assert [task.id for task in tasks if task.ranks] == ["1_1"]
    assert len(stage.slurm.changes) < 12
    stage.slurm.end(tasks[0])
    stage.wait(3)
    assert [task.id for task in tasks if task.state == "RUNNING"] == ["1_2"]


def test_no_change_is_made_to_only_some_of_an_arrays_waiting_tasks(stage):
    stage.start(48)
    stage.slurm.submit_array(1000, gpus=1, partition="borrow", throttle=30)
    stage.wait(5)
    ranges = {word for command in stage.slurm.changes for word in command if "2_[" in word}
    assert ranges == {"JobId=2_[1-1000]", "2_[1-1000]", "JobId=2_[25-1000]", "JobId=2_[1-24]"}


def test_a_long_queue_is_worked_off_from_its_head(stage):
    stage.start(48)
    jobs = [stage.slurm.submit(48, priority=index + 1) for index in range(510)]
    stage.wait(3)
    assert "500 or more jobs are ahead" in jobs[0].note
    stage.slurm.end(stage.slurm.jobs["1"])
    stage.wait(3)
    assert jobs[-1].state == "RUNNING"


@pytest.mark.parametrize("restart", [False, True])
def test_an_owners_hold_is_kept(stage, restart):
    blocker, job = stage.start(48), stage.slurm.submit(48)
    stage.wait(3)
    job.held = True
    if restart:
        stage.restart()
    stage.slurm.end(blocker)
    stage.wait(10)
    assert (job.held, job.note, stage.actions(job)) == (True, "rackslice/1 waiting: it is held", [])
    job.held = False
    stage.wait(2)
    assert job.state == "RUNNING"


@pytest.mark.parametrize(
    ("limits", "running", "reason"),
    [
        ({"lab": "GrpTRES=cpu=N(9),gres/gpu=128(0)"}, 2, "GrpTRES=gres/gpu=128 of the account lab"),
        ({"user": "MaxJobs=1(0)"}, 1, "MaxJobs=1 of user ann"),
        ({"qos": "GrpJobs=2(0)"}, 2, "GrpJobs=2 of the QOS low"),
        ({"account": "MaxTRESPA=node=20(0)"}, 1, "MaxTRESPA=node=20"),
        ({"user": "MaxJobs=1(0)", "member": "MaxJobsPU=2(0)"}, 2, "MaxJobsPU=2"),
        ({"qos": "GrpJobs=1(0)", "part": "GrpJobs=2(0)"}, 2, "GrpJobs=2 of the QOS part"),
        ({"qos": "MaxTRESPJ=node=8"}, 0, "MaxTRESPJ=node=8"),
        ({"qos": "MaxWallPJ=59"}, 0, "MaxWallPJ=59"),
        ({"lab": "GrpTRESMins=gres/gpu=100(100)"}, 0, "GrpTRESMins"),
        ({"lab": "GrpTRESRunMins=node=1000(41)"}, 0, "GrpTRESRunMins"),
        ({"qos": "GrpJobs=N(70) GrpTRES=cpu=N(10),node=48(0) MaxWallPJ=60"}, 3, ""),
    ],
)
def test_a_job_over_a_limit_holds_no_node_and_evicts_nobody(stage, limits, running, reason):
    set_limits(stage, **limits)
    stage.slurm.partitions["train"] = "QoS=part"
    borrowers = [stage.start(16, partition="borrow", user_id=2) for _ in range(3)]
    jobs = [stage.slurm.submit(16, account="team", qos="low", time_limit_s=3600) for _ in range(3)]
    stage.wait(8)
    assert [job.state == "RUNNING" for job in jobs] == [index < running for index in range(3)]
    assert sum(borrower.restarts for borrower in borrowers) == running
    assert all(reason in job.note and not stage.actions(job) for job in jobs[running:])


def test_a_job_between_two_runs_keeps_its_share_of_a_limit(stage):
    set_limits(stage, user="MaxJobs=1(0)")
    job, later = (
        stage.start(16, account="team"),
        stage.slurm.submit(1, account="team", priority=9999),
    )
    stage.slurm.set_down(job.ranks[0])
    stage.wait(5)
    assert (job.state, stage.actions(later)) == ("RUNNING", [])


@pytest.mark.parametrize(
    ("settings", "flags", "reason"),
    [
        ("AllowGroups=physics", "", "none of its owner's groups"),
        ("AllowGroups=staff,physics AllowAccounts=lab AllowQos=low", "", None),
        ("AllowAccounts=other", "", "does not allow the account team"),
        ("DenyAccounts=lab", "", "does not allow the account team"),
        ("DenyQos=low", "", "does not allow the QOS low"),
        ("State=DOWN", "", "is down"),
        ("MaxNodes=8", "", "MaxNodes=8"),
        ("MaxTime=00:30:00", "", "MaxTime=00:30:00"),
        ("MaxTime=00:30:00", "low|PartitionTimeLimit", None),
    ],
)
def test_a_partition_that_the_job_may_not_use(stage, monkeypatch, settings, flags, reason):
    monkeypatch.setattr(partitions, "groups_of", lambda user, group: {"staff"})
    set_limits(stage)
    stage.slurm.partitions["train"], stage.slurm.qos_flags = settings, flags
    borrower = stage.start(48, partition="borrow")
    job = stage.slurm.submit(16, account="team", qos="low", time_limit_s=3600)
    stage.wait(6)
    assert (job.state == "RUNNING", borrower.restarts) == (not reason, not reason)
    assert (reason or " placed ") in job.note


def test_the_groups_of_a_user_are_this_hosts():
    assert "root" in partitions.groups_of(0, 0)
    assert partitions.groups_of(3_999_999_999, None) is None


@pytest.mark.parametrize("refusal", ["BadConstraints", "Resources", "QOSGrpBillingMinutes"])
def test_a_job_that_slurm_refuses_soon_gives_up_its_nodes_and_does_not_escape(stage, refusal):
    job = stage.slurm.submit(48, refusal=refusal)
    stage.wait(20)
    assert (job.state, job.pin, job.reservation) == ("PENDING", [], "rackslice-queue")
    assert refusal in job.note
    stage.slurm.end(stage.start(48))
    job.refusal = ""
    stage.wait(320, step_s=10)
    assert job.nodes == job.ranks != []


def test_a_job_that_the_site_opted_in_goes_back_to_slurm_if_slurm_refuses_its_nodes(stage):
    stage.turn()
    job = stage.slurm.submit(16, comment="", held=False, refusal="BadConstraints")
    job.reservation, job.note = "rackslice-queue", "rackslice/2 site waiting: unseen"
    stage.wait(5)
    assert (job.state, job.pin, job.reservation) == ("RUNNING", [], "")
    assert job.note.startswith("rackslice/1 refused: Slurm places it")


def test_a_job_that_opts_out_while_it_waits_is_slurms_again(stage):
    stage.start(48)
    job = stage.slurm.submit(48)
    stage.wait(3)
    job.comment = "mine"
    stage.wait(1)
    assert (job.reservation, job.note, job.held) == ("", "", False)


def test_where_reservations_are_refused_jobs_wait_held_and_are_still_repaired(monkeypatch):
    stage = Stage(monkeypatch)
    stage.slurm.refuses_reservations = True
    job, waiting = stage.start(48), stage.slurm.submit(16)
    stage.slurm.set_down(job.ranks[0])
    stage.wait(4)
    assert (job.state, job.restarts, waiting.held) == ("RUNNING", 1, True)
    said = {entry["message"].partition(":")[0] for entry in stage.log("error")}
    assert said == {"jobs wait held, in order of submission", "other jobs are not kept off"}
