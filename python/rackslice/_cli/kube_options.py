"""The options that the `rackslice kube` commands share, and the `Settings` that they make."""

import re
from typing import Any

import click

from rackslice import Policy
from rackslice._cli.options import Decorator, option_group
from rackslice._formats.kubernetes.health import DEFAULT_RULES, HealthRules, matches
from rackslice._kube import names
from rackslice._kube.settings import Settings
from rackslice._policy_file import PRESETS, read_policy


def _matching(pattern: str, expected: str) -> Any:
    def check(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and not re.fullmatch(pattern, value):
                raise click.BadParameter(f"expected {expected}, not {value!r}")
        return given

    return check


def _group(*options: Decorator) -> Decorator:
    return option_group(options)


_LABEL = r"[A-Za-z0-9][-\w./]*"
pool_options = _group(
    click.option(
        "--pool",
        metavar="NAME",
        default="default",
        callback=_matching(
            r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", "up to 40 lower-case letters, digits and dashes"
        ),
        help=f"The pool of like hardware. Its queues list the check {names.object_name('NAME')}.",
    ),
    click.option(
        "--namespace",
        metavar="NAME",
        default="rackslice-system",
        callback=_matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "the name of a namespace"),
        help="Where the controller keeps its state and its Lease.",
    ),
)
cluster_options = _group(
    click.option(
        "--kubeconfig",
        metavar="FILE",
        help="By default $KUBECONFIG, the pod's service account, or ~/.kube/config.",
    ),
    click.option("--context", metavar="NAME", help="One of the kubeconfig's contexts."),
)
# `manifests` takes these too, and passes them on.
behaviour_options = _group(
    click.option(
        "--policy",
        metavar="PRESET|FILE",
        help=f"A policy file, or one of: {', '.join(PRESETS)}.  [default: lending, with defrag]",
    ),
    click.option(
        "--node-selector",
        metavar="SELECTOR",
        default="",
        help="The pool's nodes, as for kubectl -l.",
    ),
    click.option(
        "--levels",
        metavar="A,B,...",
        callback=_matching(rf"{_LABEL}(,{_LABEL})*", "label keys with commas between"),
        help="The node labels, coarse to fine; the last is the rack.  [default: detected]",
    ),
    click.option(
        "--rack-size",
        type=click.IntRange(1, 128),
        metavar="N",
        help="The nodes of a whole rack.  [default: those of the largest]",
    ),
    click.option(
        "--gpus-per-node",
        type=click.IntRange(1, 16),
        metavar="N",
        default=Settings.gpus_per_node,
        help="A node with fewer has failed, and one with more is not in the pool.",
    ),
    click.option(
        "--gpu-resource",
        metavar="NAME",
        default=DEFAULT_RULES.gpu_resource,
        callback=_matching(_LABEL, "a resource's name"),
        help="The extended resource that counts GPUs.",
    ),
    click.option(
        "--gpu-device-class",
        metavar="NAME",
        default=Settings.gpu_device_class,
        callback=_matching(_LABEL, "a DeviceClass's name"),
        help="With DRA: the DeviceClass of GPUs, and the driver of the same name.",
    ),
    click.option(
        "--fail-condition",
        metavar="TYPE=STATUS",
        multiple=True,
        callback=_matching(rf"{_LABEL}=(True|False)", "TYPE=True or TYPE=False"),
        help="A node condition that means failure. May be repeated.",
    ),
    click.option(
        "--fail-taint",
        metavar="KEY",
        multiple=True,
        callback=_matching(_LABEL, "a taint's key alone"),
        help="A taint that means failure. May be repeated.",
    ),
    click.option(
        "--ignore-health",
        metavar="NAME",
        multiple=True,
        help="A built-in condition or taint that does not mean failure here. May be repeated.",
    ),
    click.option(
        "--swap-budget",
        type=click.IntRange(min=1),
        metavar="N",
        default=Settings.swap_budget,
        help="How often in an hour one workload is repaired before it is requeued instead.",
    ),
    click.option(
        "--quota-timeout-s",
        type=click.IntRange(min=1),
        metavar="S",
        default=Settings.quota_timeout_s,
        help="How long a workload keeps quota that is of no use for now, or nodes without quota.",
    ),
    click.option(
        "--bind-timeout-s",
        type=click.IntRange(min=1),
        metavar="S",
        default=Settings.bind_timeout_s,
        help="How long a pod waits for its node before it is given another.",
    ),
    click.option(
        "--lease-s",
        type=click.IntRange(3, 3600),
        metavar="S",
        default=Settings.lease_s,
        help="How long after a leader's last sign of life another takes over.",
    ),
)


def read_settings(
    *,
    policy: str | None,
    levels: str | None,
    gpu_resource: str,
    fail_condition: tuple[str, ...],
    fail_taint: tuple[str, ...],
    ignore_health: tuple[str, ...],
    **plain: Any,
) -> Settings:
    """From the values of `pool_options` and `behaviour_options`."""
    built_in = DEFAULT_RULES.bad_when_true | DEFAULT_RULES.bad_when_false | DEFAULT_RULES.taints
    if unknown := [name for name in ignore_health if not matches(name, built_in)]:
        message = f"{min(unknown)!r} is not one of {', '.join(sorted(built_in))}"
        raise click.BadParameter(message, param_hint="'--ignore-health'")
    conditions = [condition.split("=") for condition in fail_condition]

    def bad_when(status: str, defaults: frozenset[str]) -> frozenset[str]:
        added = (name for name, its_status in conditions if its_status == status)
        return defaults.difference(ignore_health).union(added)

    health = HealthRules(
        bad_when_true=bad_when("True", DEFAULT_RULES.bad_when_true),
        bad_when_false=bad_when("False", DEFAULT_RULES.bad_when_false),
        taints=DEFAULT_RULES.taints.difference(ignore_health).union(fail_taint),
        gpu_resource=gpu_resource,
        ignored=frozenset(ignore_health).difference(name for name, _ in conditions),
    )
    return Settings(
        # Only workloads that call themselves movable are ever moved, so this surprises nobody.
        policy=Policy(defrag=True) if policy is None else read_policy(policy),
        levels=tuple(levels.split(",")) if levels else (),
        health=health,
        **plain,
    )
