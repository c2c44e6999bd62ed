"""Workloads that have gone leave nothing behind, in the stored state or in a follower."""

from rackslice import Scheduler, Topology
from rackslice._kube.cache import Cache
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import SWAP_WINDOW_S, Record
from tests.kube import objects
from tests.kube.test_reading import SETTINGS


def test_a_group_s_record_waits_an_hour_for_it_to_be_launched_again():
    key, scheduler = "team/pods/sky", Scheduler(Topology.nvl72(racks=1))
    record = Record("", swaps=[0], rejected={scheduler.topology.nodes[0]: 600})
    records = {key: record}
    reconciler = Reconciler(scheduler, records, stand_ins=("other/", "other-borrowers/"))
    reconciler.see_work(key, None)
    reconciler.decide(SWAP_WINDOW_S - 1)
    assert records == {key: record}

    reconciler.decide(SWAP_WINDOW_S)
    assert records == {}


def test_a_follower_keeps_no_note_of_a_workload_without_quota():
    (pod,) = objects.pod_group("sky", 1)
    pod["metadata"] |= {"namespace": "team", "uid": "1"}
    pod["spec"]["schedulingGates"] = [{"name": "pool.rackslice.io/default"}]
    cache = Cache(None, SETTINGS)
    cache.pods._replace({"team/sky-head": (1, cache.pods._read(pod))})
    cache.pods._replace({})
    assert cache.changed_workloads == {"team/pods/sky"}
    cache.forget_past_changes()
    assert not cache.changed_workloads
