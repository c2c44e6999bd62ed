"""`rackslice kube`: run the Kubernetes controller, see its state, and print what installs it."""

import os
import re
import socket
import uuid
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rackslice import Policy, RacksliceError, __version__
from rackslice._cli.options import Decorator, option_group
from rackslice._cli.output import echo_json, json_option
from rackslice._host.journal import Journal
from rackslice._kube import names
from rackslice._kube.settings import Settings
from rackslice._policy_file import PRESETS, policy_text, read_policy
from rackslice._readers.kubernetes_health import DEFAULT_RULES, HealthRules

if TYPE_CHECKING:
    from rackslice._kube.api import Api


def _matching(pattern: str, expected: str) -> Any:
    def check(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and not re.fullmatch(pattern, value):
                raise click.BadParameter(f"expected {expected}, not {value!r}")
        return given

    return check


def _group(*options: Decorator) -> Decorator:
    return option_group(options, lambda arguments: None)


_LABEL = r"[A-Za-z0-9][-\w./]*"
_pool_options = _group(
    click.option(
        "--pool",
        metavar="NAME",
        default="default",
        callback=_matching(
            r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", "up to 40 lower-case letters, digits and dashes"
        ),
        help=f"The pool of like hardware: the value of {names.POOL_LABEL} on its workloads.",
    ),
    click.option(
        "--namespace",
        metavar="NAME",
        default="rackslice-system",
        callback=_matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "the name of a namespace"),
        help="Where the controller keeps its state and its Lease.",
    ),
)
_cluster_options = _group(
    click.option(
        "--kubeconfig",
        metavar="FILE",
        help="By default $KUBECONFIG, the pod's service account, or ~/.kube/config.",
    ),
    click.option("--context", metavar="NAME", help="One of the kubeconfig's contexts."),
)
# `manifests` takes these too, and passes them on.
_behaviour_options = _group(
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
        "--kueue-topology",
        metavar="NAME",
        callback=_matching(r"[a-z0-9][-a-z0-9.]*", "the name of a Topology in the cluster"),
        help="Take the levels from this Kueue Topology, as it is at the start.",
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
        help="How long a workload keeps quota without nodes, or nodes without quota.",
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
        default=15,
        help="How long after a leader's last sign of life another takes over.",
    ),
)


@click.group(name="kube", context_settings={"show_default": True})
def command() -> None:
    """Place and repair slices on Kubernetes, on top of Kueue."""


@command.command()
@_pool_options
@_cluster_options
@_behaviour_options
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    help="For /metrics, /healthz and /readyz. With no host, on every address.",
)
@click.option(
    "--identity", metavar="NAME", help="This process's name in the Lease; must be unique."
)
@click.option("--dry-run", is_flag=True, help="Log what would be done, and write nothing.")
@json_option
def run(*, listen: str, identity: str | None, lease_s: int, as_json: bool, **options: Any) -> None:
    """Run the controller of one pool, until a signal or the loss of its lease."""
    host, colon, port = listen.rpartition(":")
    if not (colon and re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 65536):
        raise click.BadParameter(f"expected HOST:PORT, not {listen!r}", param_hint="'--listen'")
    cluster = options.pop("kubeconfig"), options.pop("context")
    settings = _settings(**options)
    api = _connect(*cluster)
    from rackslice._kube.process import Process

    identity = identity or f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
    process = Process(api, settings, Journal(as_json=as_json), identity=identity, lease_s=lease_s)
    process.run((host.strip("[]"), int(port)))


@command.command()
@_pool_options
@_cluster_options
@json_option
def status(
    *, pool: str, namespace: str, kubeconfig: str | None, context: str | None, as_json: bool
) -> None:
    """Show the racks and workloads, as the controller last stored them."""
    api = _connect(kubeconfig, context)
    from rackslice._kube.status import echo_status

    echo_status(api, namespace, pool, as_json=as_json)


@command.command()
@_pool_options
@_behaviour_options
@click.option(
    "--image", metavar="NAME", default=f"rackslice:{__version__}", help="Built from the Dockerfile."
)
@click.option(
    "--admission-api",
    type=click.Choice(("v1beta1", "v1", "none")),
    default="v1beta1",
    help="Of MutatingAdmissionPolicy: v1 from Kubernetes 1.36. With none, workloads carry the "
    "scheduling gate themselves.",
)
@json_option
@click.pass_context
def manifests(
    context: click.Context, /, *, image: str, admission_api: str, as_json: bool, **options: Any
) -> None:
    """Print the Deployment, its RBAC and its admission objects, for kubectl apply."""
    import yaml

    from rackslice._kube.manifests import manifests

    settings = _settings(**{name: value for name, value in options.items() if name != "lease_s"})
    arguments = [
        f"--{name.replace('_', '-')}={each}"
        for name, value in sorted(options.items())
        if name not in ("pool", "namespace", "policy")
        and context.get_parameter_source(name) is not ParameterSource.DEFAULT
        for each in (value if isinstance(value, tuple) else [value])
    ]
    objects = manifests(
        pool=settings.pool,
        namespace=settings.namespace,
        image=image,
        arguments=arguments,
        policy_text=policy_text(settings.policy) if options["policy"] else None,
        admission_api=None if admission_api == "none" else admission_api,
    )
    if as_json:
        echo_json({"apiVersion": "v1", "kind": "List", "items": objects})
        return

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.ScalarNode:
        style = "|" if "\n" in value else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    click.echo(yaml.dump_all(objects, Dumper=Dumper, sort_keys=False), nl=False)


def _settings(
    *,
    policy: str | None,
    levels: str | None,
    gpu_resource: str,
    fail_condition: tuple[str, ...],
    fail_taint: tuple[str, ...],
    ignore_health: tuple[str, ...],
    **plain: Any,
) -> Settings:
    if levels and plain["kueue_topology"]:
        raise click.UsageError("give --levels or --kueue-topology, not both")
    built_in = DEFAULT_RULES.bad_when_true | DEFAULT_RULES.bad_when_false | DEFAULT_RULES.taints
    if unknown := set(ignore_health) - built_in:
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
    )
    return Settings(
        # Only workloads that call themselves movable are ever moved, so this surprises nobody.
        policy=Policy(defrag=True) if policy is None else read_policy(policy),
        levels=tuple(levels.split(",")) if levels else (),
        health=health,
        **plain,
    )


def _connect(kubeconfig: str | None, context: str | None) -> "Api":
    if missing := [name for name in ("kubernetes", "prometheus_client") if not find_spec(name)]:
        raise RacksliceError(
            f"this command needs {' and '.join(missing)}: pip install 'rackslice[kubernetes]', "
            "or in a clone pip install '.[kubernetes]'"
        )
    from rackslice._kube.api import connect

    return connect(kubeconfig, context)
