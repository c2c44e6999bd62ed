"""`rackslice kube`: run the Kubernetes controller, see its state, and print what installs it."""

import os
import socket
import uuid
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rackslice import RacksliceError, __version__
from rackslice._cli.address import Address, read_address
from rackslice._cli.kube_options import (
    behaviour_options,
    cluster_options,
    pool_options,
    read_settings,
)
from rackslice._cli.output import echo_json, json_option
from rackslice._kube import names
from rackslice._policy_file import policy_text
from rackslice._printable import printable
from rackslice._service.journal import Journal

if TYPE_CHECKING:
    from rackslice._kube.client.api import Api

_EXTRA = ("kubernetes", "prometheus_client", "cryptography")


@click.group(name="kube", context_settings={"show_default": True})
def command() -> None:
    """Place and repair slices on Kubernetes, on top of Kueue."""


@command.command()
@pool_options
@cluster_options
@behaviour_options
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    callback=read_address,
    help="For /metrics, /healthz and /readyz. With no host, on every address.",
)
@click.option(
    "--relay-listen",
    metavar="HOST:PORT",
    callback=read_address,
    help="For the relays of training jobs, which get their layouts there.",
)
@click.option(
    "--webhook-listen",
    metavar="HOST:PORT",
    callback=read_address,
    help="For the API server, which has new pods gated there.",
)
@click.option(
    "--identity", metavar="NAME", help="This process's name in the Lease; must be unique."
)
@click.option("--dry-run", is_flag=True, help="Log what would be done, and write nothing.")
@json_option
def run(
    *,
    listen: Address,
    relay_listen: Address | None,
    webhook_listen: Address | None,
    identity: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the controller of one pool, until a signal or the loss of its lease."""
    cluster = options.pop("kubeconfig"), options.pop("context")
    settings = read_settings(**options, has_webhook=webhook_listen is not None)
    api = _connect(*cluster)
    from rackslice._kube.process import Process

    identity = identity or f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
    process = Process(api, settings, Journal(as_json=as_json), identity=identity)
    process.run(listen, relay_listen, webhook_listen)


@command.command(context_settings={"allow_interspersed_args": False})
@pool_options
@click.option(
    "--controller",
    metavar="HOST:PORT",
    callback=read_address,
    help="Its --relay-listen.  [default: the pool's Service]",
)
@click.option(
    "--token",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default="/run/rackslice/token",
    help=f"The pod's service account token for the audience {names.TOKEN_AUDIENCE}.",
)
@click.option("--node", envvar="RACKSLICE_NODE", show_envvar=True, required=True, metavar="NAME")
@click.argument("launcher", metavar="COMMAND...", nargs=-1, required=True)
def relay(
    *,
    pool: str,
    namespace: str,
    controller: Address | None,
    token: Path,
    node: str,
    launcher: tuple[str, ...],
) -> None:
    """In a pod: run a training job's launcher, and carry its layout and its reports."""
    from rackslice._service.relay import run_relayed

    service = f"{names.object_name(pool)}.{namespace}.svc", names.RELAY_PORT
    run_relayed(launcher, node, controller or service, token.read_bytes)


@command.command()
@pool_options
@cluster_options
@json_option
def status(
    *, pool: str, namespace: str, kubeconfig: str | None, context: str | None, as_json: bool
) -> None:
    """Show the racks, the workloads and what holds any up, and whether the controller lives."""
    api = _connect(kubeconfig, context)
    from rackslice._cli.kube_status import echo_status

    echo_status(api, namespace, pool, as_json=as_json)


@command.command()
@pool_options
@behaviour_options
@click.option(
    "--image", metavar="NAME", default=f"rackslice:{__version__}", help="Built from the Dockerfile."
)
@click.option(
    "--admission-api",
    type=click.Choice(("webhook", "v1beta1", "v1", "none")),
    default="webhook",
    help="What gates pods: the webhook; a MutatingAdmissionPolicy of this version, for labelled "
    "workloads; or nothing, where workloads carry the gate themselves.",
)
@json_option
@click.pass_context
def manifests(
    context: click.Context, /, *, image: str, admission_api: str, as_json: bool, **options: Any
) -> None:
    """Print the Deployment, its RBAC and its admission objects, for kubectl apply."""
    from rackslice._kube.install.manifests import as_yaml, manifests

    settings = read_settings(**options)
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
        admission_api=admission_api,
    )
    if as_json:
        echo_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        click.echo(as_yaml(objects), nl=False)


@command.command()
@pool_options
@cluster_options
@behaviour_options
@json_option
def check(*, kubeconfig: str | None, context: str | None, as_json: bool, **options: Any) -> None:
    """Say what in this cluster would not work, before or after installing. It changes nothing."""
    settings = read_settings(**options)
    api = _connect(kubeconfig, context)
    from rackslice._kube.check import findings

    found = findings(api, settings)
    if as_json:
        echo_json({"findings": [each._asdict() for each in found]})
    for each in () if as_json else found:
        click.echo(printable(f"{each.level:<7}  {each.topic}: {each.message}"))
    if any(each.level == "error" for each in found):
        raise SystemExit(1)


@command.command()
@pool_options
@cluster_options
@click.confirmation_option(prompt="Remove the controller, and leave the pool's queues to Kueue?")
def uninstall(*, pool: str, namespace: str, kubeconfig: str | None, context: str | None) -> None:
    """Remove a pool's controller. What runs goes on, and what waits is left to Kueue."""
    api = _connect(kubeconfig, context)
    from rackslice._kube.install.removal import remove

    for step in remove(api, pool, namespace):
        click.echo(printable(step))


def _connect(kubeconfig: str | None, context: str | None) -> "Api":
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise RacksliceError(
            f"this command needs {' and '.join(missing)}: pip install 'rackslice[kubernetes]', "
            "or in a clone pip install '.[kubernetes]'"
        )
    from rackslice._kube.client.api import connect

    return connect(kubeconfig, context)
