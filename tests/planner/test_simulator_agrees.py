"""With independent failures, the planner's closed form and the simulator agree within 1%."""

import pytest

import rackslice

FREE = ("detection_s", "restart_s", "eviction_s", "slice_move_s", "requeue_s", "checkpoint_s")
TWO_PERCENT = {"mtbf_h": 4900, "repair_h": 100}
RACK_OUTAGES = {"mtbf_h": 1900, "repair_h": 100, "rack_mtbf_h": 2000, "rack_repair_h": 50}


def simulate(rates, training, policy, days=1000):
    """One job on 128 racks. Pauses cost nothing, since the planner counts only capacity."""
    result = rackslice.simulate(
        {
            "days": days,
            "runs": 2,
            "fleet": {"racks": 128},
            "faults": {"model": "independent", **rates},
            "training": {"jobs": 1, **training},
            "borrowers": {"demand": "none"},
            "costs": dict.fromkeys(FREE, 0),
            "policies": ["planned"],
            "policy": {"planned": policy},
        }
    )
    outcome = result["policies"][0]
    return outcome["percent"]["protected"]["mean"] / 100 * result["nodes"], outcome


@pytest.mark.parametrize("rates", [TWO_PERCENT, RACK_OUTAGES], ids=["nodes", "racks"])
@pytest.mark.parametrize("size", [8, 9, 16, 17, 18])
def test_usable_nodes(rates, size):
    training = {"slice_size": size, "min_slices": 1, "max_slices": 128 * (18 // size)}
    working, _ = simulate(rates, training, {"spares": 0, "elastic": True, "regrow_after_s": 0})
    assert working == pytest.approx(rackslice.plan(128, **rates).usable_nodes[size], rel=0.01)


def test_a_job_of_the_planned_size_stalls_as_predicted():
    sizing = rackslice.plan(128, **TWO_PERCENT, risk=0.05).recommended
    training = {"slices": sizing.slices - sizing.standby}
    working, outcome = simulate(TWO_PERCENT, training, {"spares": sizing.spares}, days=5000)
    assert working == pytest.approx(sizing.protected_nodes * (1 - sizing.stall_chance), rel=0.01)
    assert outcome["stall_percent"]["mean"] / 100 == pytest.approx(sizing.stall_chance, rel=0.2)
