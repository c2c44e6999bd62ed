"""Figures published elsewhere, reproduced by `rackslice.plan`."""

import pytest

import rackslice


def test_nvidia_usable_nodes():
    usable = rackslice.plan(128, unavailability=0.02).usable_nodes
    assert (round(usable[16]), round(usable[18])) == (2037, 1602)


@pytest.mark.parametrize(
    ("unavailability", "expected"),
    [
        (0.01, [2047, 2113, 2046.5, 1923]),
        (0.02, [2043, 1953, 2037, 1602]),
        (0.05, [1988.5, 1610, 1929, 915]),
    ],
)
def test_nvidia_model_at_other_sizes(unavailability, expected):
    usable = rackslice.plan(128, unavailability=unavailability).usable_nodes
    assert [usable[size] for size in (8, 9, 16, 18)] == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    ("gpus", "a_zone", "percent"), [(72, 22, 8.6), (36, 24, 4.7), (18, 27, 2.6)]
)
def test_meta_standby_shares(gpus, a_zone, percent):
    # Four zones of 256 racks of 72 GPUs, cut into domains; a tray of two GPUs is a node.
    domains = 4 * 256 * 72 // gpus
    sizing = rackslice.plan(
        domains,
        zones=4,
        rack_size=gpus // 2,
        slice_size=gpus // 2,
        mtbf_h=20_000,
        rack_mtbf_h=10_000,
        repair_h=24,
    ).recommended
    assert sizing.one_job_standby == 4 * a_zone
    assert round(100 * sizing.one_job_standby / sizing.slices, 1) == percent


def test_byterobust_standby_machines():
    plans = [
        rackslice.plan(machines, rack_size=1, unavailability=0.0012, risk=0.01)
        for machines in (128, 256, 512, 1024)
    ]
    assert [plan.recommended.standby for plan in plans] == [2, 2, 3, 4]
