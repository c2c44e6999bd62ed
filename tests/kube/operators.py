"""A control plane with the controllers of every tested kind. They need a network of their own."""

from pathlib import Path

from tests.kube.control_plane import HOME, ControlPlane, until

# The training operator reads its certificate from nowhere else.
_CERTIFICATES = "/tmp/k8s-webhook-server/serving-certs"


class OperatorsPlane(ControlPlane):
    controllers = (*ControlPlane.controllers, "statefulset", "deployment", "replicaset")
    frameworks = (
        *ControlPlane.frameworks,
        *("statefulset", "deployment", "leaderworkerset.x-k8s.io/leaderworkerset"),
        *("ray.io/raycluster", "ray.io/rayjob", "trainer.kubeflow.org/trainjob"),
        *("kubeflow.org/pytorchjob", "kubeflow.org/tfjob"),
    )
    kinds = (
        *("LeaderWorkerSet", "StatefulSet", "Deployment", "RayJob", "RayCluster"),
        *("TrainJob", "PyTorchJob", "TFJob"),
    )

    def _create_other_crds(self):
        super()._create_other_crds()
        self._create_crds("lws", "v1")
        self._create_crds("kuberay", "v1")
        self._create_crds("trainer", "v1alpha1", "crds/*_*.yaml")
        self._create_crds("training-operator", "v1", "crds/*_*.yaml")

    def _start_operators(self):
        super()._start_operators()
        off = {"enable": False}
        lws = {"apiVersion": "config.lws.x-k8s.io/v1alpha1", "internalCertManagement": off}
        self._start_manager("lws", self._manager_config("lws") | lws)
        probes = "--health-probe-bind-address=0", f"--kubeconfig={self.kubeconfig}"
        self.start("kuberay", "--metrics-addr=0", "--enable-leader-election=false", *probes)

        Path(_CERTIFICATES).mkdir(parents=True, exist_ok=True)
        script = f'mount --bind "$0" {_CERTIFICATES}; exec env -u TMPDIR "$@"'
        mounted = "unshare", "--mount", "sh", "-ec", script, self.folder
        trainer = self._manager_config("trainer")
        del trainer["webhook"]["certDir"]
        trainer |= {"apiVersion": "config.trainer.kubeflow.org/v1alpha1", "certManagement": off}
        self._start_manager("trainer", trainer, under=mounted)
        runtime = HOME / "trainer" / "config" / "runtimes" / "torch_distributed.yaml"
        until(lambda: self.kubectl("apply", "-f", runtime, check=False), "the trainer's webhook")

        secret = {"name": "training-operator-webhook-cert", "namespace": "kubeflow"}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kubeflow"}},
            {"apiVersion": "v1", "kind": "Secret", "metadata": secret},
        )
        self.start(
            "training-operator",
            *("--enable-scheme=pytorchjob", "--enable-scheme=tfjob", "--metrics-bind-address=0"),
            f"--webhook-server-port={self._ports['training-operator']}",
            *("--kube-api-qps=200", "--kube-api-burst=200"),
            *probes,
            under=mounted,
        )
