"""Workloads that have gone leave nothing behind, in the stored state or in a follower."""

from rackslice._kube.fleet import Fleet
from rackslice._kube.ledger import Ledger
from rackslice._kube.quota import Quota
from rackslice._kube.waiting import Waiting

from rackslice import Scheduler, Topology
from rackslice._kube.cache import Cache
from rackslice._kube.observe import Admission
from rackslice._kube.pods import read_pod
from rackslice._kube.settings import SWAP_WINDOW_S
from rackslice._kube.state import Record, State
from tests.kube import objects
from tests.kube.test_reading import SETTINGS


def test_a_group_s_record_waits_an_hour_for_it_to_be_launched_again():
    key = "team/pods/sky"
    record = Record("", swaps=[0], avoided_racks=["block-0/rack-0"])
    state = State(Scheduler(Topology.nvl72(racks=1)), (objects.RACK,), {key: record})
    cache, ledger = Cache(SETTINGS), Ledger(state, SETTINGS)
    quota = Quota(ledger)
    waiting = Waiting(cache, ledger, Fleet(cache, ledger, print), quota)
    admission = Admission(cache, ledger, quota, waiting, print)
    admission.follow(key)
    assert state.records == {key: record}

    state.scheduler.advance(SWAP_WINDOW_S)
    admission.follow(key)
    assert state.records == {}


def test_a_follower_keeps_no_note_of_a_workload_without_quota():
    (pod,) = objects.pod_group("sky", 1)
    pod["metadata"] |= {"namespace": "team", "uid": "1"}
    pod["spec"]["schedulingGates"] = [{"name": "pool.rackslice.io/default"}]
    cache = Cache(SETTINGS)
    cache.pods._replace({"team/sky-head": (1, read_pod(pod, SETTINGS))})
    cache.pods._replace({})
    assert cache.changed_workloads == {"team/pods/sky"}
    cache.forget_past_changes()
    assert not cache.changed_workloads
