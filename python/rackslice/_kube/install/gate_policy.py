"""In place of the webhook: admission policies that turn the pool's label into its gate.

They run inside the API server, so pods are gated even while no controller is up. They also rename
Kueue's topology annotations, with which Kueue would refuse a flavor that has no topology, and
have a Job count no failure for a pod that Kubernetes itself evicts.
"""

from typing import Any

from rackslice._kube import names
from rackslice._kube.kinds import KINDS

_API_GROUP = "admissionregistration.k8s.io"
# The scheduler always keeps a job as close together as it can, so these ask for nothing more.
_DROPPED = (
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-unconstrained-topology",
)


def gate_policies(pool: str, version: str) -> list[dict[str, Any]]:
    """A MutatingAdmissionPolicy and its binding for each kind of workload."""
    objects = []
    for kind in KINDS:
        if kind.template is None:
            continue
        expression = _expression(pool, kind.template)
        name = f"{names.object_name(pool)}-{kind.plural}"
        head = {"apiVersion": f"{_API_GROUP}/{version}", "metadata": {"name": name}}
        rule = {
            "apiGroups": [kind.group],
            "apiVersions": [kind.version],
            "resources": [kind.plural],
        }
        spec = {
            "matchConstraints": {
                "resourceRules": [{**rule, "operations": ["CREATE"]}],
                "objectSelector": {"matchLabels": {names.POOL_LABEL: pool}},
            },
            "failurePolicy": "Fail",
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}],
        }
        objects.append({"kind": "MutatingAdmissionPolicy", **head, "spec": spec})
        binding = {"policyName": name}
        objects.append({"kind": "MutatingAdmissionPolicyBinding", **head, "spec": binding})
    return objects


def _expression(pool: str, template: tuple[str, ...]) -> str:
    """The patches, in CEL, for the pod at this path or for each one in a list."""
    if "*" not in template:
        patches = _patches(pool, ".".join(("object", *template)), "/".join(("'", *template)))
        return "\n+ ".join(f"({condition}\n  ? [{patch}] : [])" for condition, patch in patches)
    items, inner = template[: template.index("*")], template[template.index("*") + 1 :]
    path = f"'/{'/'.join(items)}/' + string(i) + '/{'/'.join(inner)}"
    return "\n+ ".join(
        f"object.{'.'.join(items)}.transformList(i, job,\n  {condition},\n  {patch})"
        for condition, patch in _patches(pool, ".".join(("job", *inner)), path)
    )


def _patches(pool: str, pod: str, path: str) -> list[tuple[str, str]]:
    """Conditions and their JSON patches, in CEL. `path` ends inside an open CEL string."""
    gate = f"{{'name': '{names.gate(pool)}'}}"
    gates, gates_path = f"{pod}.spec.schedulingGates", f"{path}/spec/schedulingGates"

    def present(key: str) -> str:
        return f"{pod}.?metadata.?annotations[?'{key}'].hasValue()"

    def at(key: str) -> str:
        return f"{path}/metadata/annotations/{key.replace('/', '~1')}'"

    return [
        (f"!has({gates})", f"JSONPatch{{op: 'add', path: {gates_path}', value: [{gate}]}}"),
        (
            f"has({gates}) && !{gates}.exists(gate, gate.name == '{names.gate(pool)}')",
            f"JSONPatch{{op: 'add', path: {gates_path}/-', value: {gate}}}",
        ),
        *(
            (present(theirs), f"JSONPatch{{op: 'move', from: {at(theirs)}, path: {at(ours)}}}")
            for theirs, ours in names.KUEUE_SPELLINGS.items()
        ),
        *((present(key), f"JSONPatch{{op: 'remove', path: {at(key)}}}") for key in _DROPPED),
        *_disruption_patches(pod, path),
    ]


def _disruption_patches(pod: str, path: str) -> list[tuple[str, str]]:
    """For the template of a Job that has no failure policy, and may have one."""
    if not pod.endswith(".spec.template"):
        return []
    spec, at = pod.removesuffix(".template"), path.removesuffix("/template")
    condition = (
        f"!has({spec}.podFailurePolicy) && {pod}.?spec.?restartPolicy.orValue('') == 'Never'"
    )
    disrupted = "{'type': 'DisruptionTarget', 'status': 'True'}"
    # In steps, since the values of a map in CEL are all of one type.
    values = {
        "podFailurePolicy": "{'rules': [{'action': 'Ignore'}]}",
        "podFailurePolicy/rules/0/onPodConditions": f"[{disrupted}]",
        # No other goes with a failure policy.
        "podReplacementPolicy": "'Failed'",
    }
    return [
        (condition, f"JSONPatch{{op: 'add', path: {at}/{field}', value: {value}}}")
        for field, value in values.items()
    ]
