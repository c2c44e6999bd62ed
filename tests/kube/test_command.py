"""`rackslice kube` without a cluster: its manifests, and how it refuses bad input."""

import json
import subprocess
import sys
import tomllib

import pytest
import yaml

from rackslice import Policy
from rackslice._policy_file import PRESETS

WITHOUT_EXTRA = (
    "import sys; sys.modules['kubernetes'] = None; from rackslice._cli import main; main()"
)


def deployment_of(objects):
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    return deployment["spec"]["template"]


def test_manifests_are_the_same_as_yaml_and_json(cli):
    objects = list(yaml.safe_load_all(cli("kube", "manifests").stdout))
    assert objects == json.loads(cli("kube", "manifests", "--json").stdout)["items"]
    rules = [rule for each in objects for rule in each.get("rules", ())]
    assert rules
    assert "*" not in json.dumps(rules)


def test_manifests_pass_on_the_options_of_run(cli, tmp_path):
    flags = ["--fail-taint=a", "--fail-taint=b", "--levels=row,rack", "--swap-budget=3"]
    output = cli(
        "kube", "manifests", "--pool=gb300", "--policy=full", "--admission-api=none", *flags
    )
    objects = list(yaml.safe_load_all(output.stdout))
    assert not any("Mutating" in each["kind"] for each in objects)
    template = deployment_of(objects)
    arguments = template["spec"]["containers"][0]["args"]
    assert {"--pool=gb300", *flags} <= set(arguments)

    # The container's own command line gets as far as looking for its cluster.
    text = template["metadata"]["annotations"]["rackslice.io/policy"]
    assert tomllib.loads(text)["spares"] == Policy(**PRESETS["full"]).spares
    (tmp_path / "policy.toml").write_text(text)
    arguments = [each.replace("/etc/rackslice", str(tmp_path)) for each in arguments]
    result = cli(*arguments, f"--kubeconfig={tmp_path / 'absent'}", ok=False)
    assert "cannot use" in result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--pool=GB_300", "lower-case"),
        ("--fail-condition=Hot", "TYPE=True"),
        ("--fail-taint=a=b:NoSchedule", "key alone"),
        ("--ignore-health=Ready", "is not one of"),
        ("--levels=a,,b", "label keys"),
        ("--listen=8080", "HOST:PORT"),
        ("--policy=fastest", "no policy preset"),
    ],
)
def test_a_bad_option_is_one_line(cli, tmp_path, flag, cause):
    result = cli("kube", "run", f"--kubeconfig={tmp_path / 'absent'}", flag, ok=False)
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_a_bad_kubeconfig_is_one_line(cli, tmp_path):
    path = tmp_path / "config"
    path.write_text("clusters: [\n")
    (line,) = cli("kube", "status", f"--kubeconfig={path}", ok=False).stderr.splitlines()
    assert str(path) in line


def test_only_talking_to_a_cluster_needs_the_extra(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", WITHOUT_EXTRA, "kube", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    assert "--dry-run" in run("run", "--help").stdout
    assert "kind: Deployment" in run("manifests").stdout
    (line,) = run("run", f"--kubeconfig={tmp_path / 'absent'}").stderr.splitlines()
    assert "pip install '.[kubernetes]'" in line
