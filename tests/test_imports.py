"""Importing the package loads little, and each rule on imports in pyproject.toml can fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.mark.parametrize("module", ["rackslice", "rackslice.host"])
def test_an_import_loads_only_the_core(module):
    script = (
        f"import sys; before = {{*sys.modules}}; import {module}; print(*{{*sys.modules}} - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=600).split()
    packages = {name.split(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names == {"rackslice"}
    parts = {name.split(".")[1] for name in loaded if name.startswith("rackslice.")}
    assert parts <= {"_core", "_enums", "_errors", "_values", "_views", "host"}


def test_the_package_that_torch_loads_does_not_load_torch():
    script = "import sys; sys.modules['torch'] = None; import rackslice.training._entry_point"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)


@pytest.mark.parametrize(
    ("contract", "importer", "imported"),
    [
        ("layers", "_report.page", "rackslice._cli.output"),
        ("layers", "host._health", "rackslice._printable"),
        ("layers", "host._health", "rackslice._reconcile"),
        ("layers", "_reconcile.ledger", "rackslice._formats.health"),
        ("layers", "_reconcile.ledger", "rackslice._service"),
        ("layers", "_service.journal", "rackslice._kube"),
        ("layers", "_kube.client.api", "rackslice._slurm"),
        ("layers", "_slurm.commands", "rackslice._kube"),
        ("layers", "training._launcher", "rackslice._kube"),
        ("cycles", "_formats.health", "rackslice._formats.states"),
        ("pure", "_reconcile.ledger", "time"),
        ("pure", "host._health", "numpy"),
        ("text", "_formats.text.table", "rackslice._formats.health"),
        ("client", "_kube.client.api", "rackslice._kube.names"),
    ],
)
def test_a_wrong_import_breaks_its_contract(tmp_path, contract, importer, imported):
    package = tmp_path / "rackslice"
    shutil.copytree(
        ROOT / "python/rackslice", package, ignore=shutil.ignore_patterns("*.so", "*.pyc")
    )
    with (package / f"{importer.replace('.', '/')}.py").open("a") as source:
        source.write(f"import {imported}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--contract", contract]
    result = subprocess.run(
        [*command, "--config", ROOT / "pyproject.toml"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "COLUMNS": "200"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "0 kept, 1 broken" in result.stdout, result.stdout + result.stderr
    if contract == "cycles":
        assert "rackslice._formats" in result.stdout
    else:
        assert f"rackslice.{importer} -> {imported}" in result.stdout
