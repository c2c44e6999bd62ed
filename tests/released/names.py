"""The names that today's code offers its users, found by asking and running it.

`python -m tests.released.names` adds them to names.txt. Do that for each release.
"""

import enum
import inspect
import json
import re
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import click

import rackslice
from rackslice._cli import cli
from rackslice._kube.check.finding import Finding
from rackslice._policy_file import PRESETS
from rackslice._reconcile.status import Idle
from rackslice._simulation.presets import POLICIES, SCENARIOS
from rackslice._simulation.settings import Settings
from rackslice._slurm.status import Status
from tests.commands import run

RELEASED = Path(__file__).with_name("names.txt")
HEADER = """\
# What the releases have offered, as `owner: name name ...`. No name is ever taken out.
# `2=nodes` is an argument that may be given second. `*` is any key of a JSON object.

"""
TESTS = Path(__file__).resolve().parents[1]
PACKAGE = Path(rackslice.__file__).parent
MODULES = ("rackslice", "rackslice.host", "rackslice.training")
SCENARIO = TESTS / "simulation" / "scenario-v1.toml"
REFERENCE = TESTS.parent / "examples" / "simulation" / "reference.toml"
FAULTS = TESTS / "readers" / "files" / "faults.csv"


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    for place, each in enumerate((each for each in parameters if each.name != "self"), 1):
        if each.kind is each.VAR_POSITIONAL:
            yield f"*{each.name}"
        elif each.kind is each.KEYWORD_ONLY:
            yield each.name
        elif each.kind is not each.VAR_KEYWORD:
            yield f"{place}={each.name}"


def class_names(name, cls):
    if issubclass(cls, enum.Enum):
        yield name, [f"{member.name}={member.value}" for member in cls]
    elif issubclass(cls, Exception):
        yield f"{name} is a", [base.__name__ for base in cls.__mro__[1:-3]]
    else:
        members = [it for it in (*dir(cls), *inspect.get_annotations(cls)) if it[0] != "_"]
        yield name, members
        # Users make these themselves. The other classes are results.
        if not cls.__module__.endswith(("_values", "_views", ".result")):
            yield f"{name}()", arguments(cls)
        for member in members:
            if inspect.isroutine(method := getattr(cls, member, None)):
                yield f"{name}.{member}()", arguments(method)


def without_torch(module, name):
    """Only its signatures are read, so torch need not be installed."""
    with patch.dict(sys.modules, dict.fromkeys(("torch", "torch.distributed"), MagicMock())):
        return getattr(module, name)


def python_names():
    for module in map(import_module, MODULES):
        yield f"import {module.__name__}", module.__all__
        for name in module.__all__:
            value = without_torch(module, name) if name == "Replica" else getattr(module, name)
            if inspect.isclass(value):
                yield from class_names(name, value)
            elif callable(value):
                yield f"{name}()", arguments(value)


def command_names(command=cli, path="rackslice"):
    options = [each for each in command.params if isinstance(each, click.Option)]
    yield path, [flag for option in options for flag in (*option.opts, *option.secondary_opts)]
    for option in options:
        if isinstance(option.type, click.Choice):
            yield f"{path} {option.opts[0]}", option.type.choices
    if isinstance(command, click.Group):
        context = click.Context(command)
        yield path, command.list_commands(context)
        for name in command.list_commands(context):
            yield from command_names(command.get_command(context, name), f"{path} {name}")


def keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            name = "*" if key.isdigit() else key
            yield path, [name]
            yield from keys(f"{path}.{name}", item)


def printed_keys(name, *options, status=0):
    printed = run(*name.split(), *options, "--json", status=status).stdout
    return keys(f"JSON of {name}", json.loads(printed))


def json_names():
    yield from printed_keys("show", "--racks", 2)
    yield from printed_keys("place", "--racks", 2, "--nodes", 16)
    yield from printed_keys("place", "--racks", 2, "--nodes", 64, status=3)
    yield from printed_keys("plan", "--racks", 4, "--faults", FAULTS, "--fault-nodes", 40)
    yield from printed_keys(
        "place", "--racks", 2, "--member", "a --nodes 2", "--member", "b --nodes 2"
    )
    yield from printed_keys("plan", "--racks", 4, "--fault-model", "fitted", "--check")
    yield from printed_keys("simulate", "--racks", 4, "--days", 2, "--sweep", "restart-s=60,300")
    yield from printed_keys("bench", "--racks", 32, "--samples", 3)

    state = json.loads((TESTS / "kube" / "state-v1.json").read_text())
    state["metadata"] = {"resourceVersion": "1"}
    api = SimpleNamespace(
        find=lambda path: state if "/configmaps/" in path else None, items=lambda *_: []
    )
    with patch("rackslice._cli.kube._connect", return_value=api):
        yield from printed_keys("kube status")
        with patch("rackslice._kube.check.findings", return_value=[Finding("ok", "", "")]):
            yield from printed_keys("kube check")

    scheduler = rackslice.Scheduler(rackslice.Topology.nvl72(1))
    status = Status(0, scheduler, [], [Idle("1", "waiting", "", 0)])
    with patch("rackslice._cli.slurm_status.read_status", return_value=status):
        yield from printed_keys("slurm status", "--state", "nodes")


def simulator_names():
    with (
        patch.object(Settings, "check_keys", autospec=True) as check,
        TemporaryDirectory() as folder,
    ):
        yield from printed_keys("simulate", SCENARIO)
        swept = Path(folder, "swept.toml")
        swept.write_text(f'{REFERENCE.read_text()}[sweep]\nsetting = "seed"\nvalues = [1, 2]\n')
        run("simulate", swept, "--days", 1, "--runs", 1)
    for call in check.call_args_list:
        table, known = call.args
        section = re.sub(r"\[\d+\]", "", table._dotted("")).replace("careful", "NAME")
        if not re.match(r"policy\.(?!NAME)", section):
            yield f"scenario file {section.rstrip('.')}".rstrip(), known
    yield "policy presets", PRESETS
    yield "simulated policies", POLICIES
    yield "scenario presets", SCENARIOS


def quoted(pattern, *folders):
    """The adapters need a cluster to run, so their names are sought as strings in their source."""
    files = [file for folder in folders for file in (PACKAGE / folder).rglob("*.py")]
    return re.findall(pattern, "".join(file.read_text() for file in files))


def adapter_names():
    shared = "_reconcile", "_service"
    yield (
        "labels and annotations",
        quoted(r'"(pool\.rackslice\.io/|rackslice\.io/[a-z-]+)', "_kube"),
    )
    yield "routes", quoted(r'"(/(?:metrics|[a-z]+z))"', "_kube", *shared)
    metric = r'(?:gauge|counter|Histogram)\(\s*"(?:rackslice_)?(\w+)"'
    yield "metrics, after rackslice_", quoted(metric, "_kube", *shared)
    yield "events of a log", quoted(r'\.write\(\s*"([a-z-]+)"', "_kube", "_slurm", *shared)


def words_in_source():
    """Every one-word string of an adapter. Most are no promise, so these are listed by hand."""
    yield "reasons of Kubernetes Events", quoted(r'"(\w+)"', "_kube", "_reconcile")
    yield "words of a Slurm comment or note", quoted(r'"(\w+)"', "_slurm")


def collected(*sources):
    names = defaultdict(set)
    for source in sources:
        for owner, found in source:
            names[owner].update(found)
    return names


def released():
    lines = (line for line in RELEASED.read_text().splitlines() if line and line[0] != "#")
    return [(owner, names.split()) for owner, names in (line.split(": ") for line in lines)]


def offered():
    for source in python_names, command_names, json_names, simulator_names, adapter_names:
        yield from source()


def write(names):
    lines = (f"{owner}: {' '.join(sorted(each))}\n" for owner, each in names.items() if each)
    RELEASED.write_text(HEADER + "".join(lines))


if __name__ == "__main__":
    write(collected(released(), offered()))
