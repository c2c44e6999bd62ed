"""A real control plane on 127.0.0.1, with the real Kueue and JobSet controllers."""

import base64
import ctypes
import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from rackslice._kube.client.api import ApiError, connect

ROOT = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rackslice" / "kubernetes"
OPERATORS = ("lws", "kuberay", "trainer", "training-operator")
PROGRAMS = {
    **{
        name: HOME / "conda" / "bin" / name
        for name in (
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubectl",
        )
    },
    **{name: HOME / name / name for name in ("kueue", "kueue-0.17", "jobset", *OPERATORS)},
    "promtool": HOME / "promtool",
}
# A process of its own, so that a test can stop the other controllers and leave these running.
PROGRAMS["node-controller"] = PROGRAMS["kube-controller-manager"]

NODE_GRACE_S = 30
"""Kubernetes marks a node Unknown after so long without a heartbeat. Its own default is 50."""
_CLONE_NEWNET = 0x40000000
_OWN_PODS = {"jobset": "jobset.sigs.k8s.io/jobset-name", "lws": "leaderworkerset.sigs.k8s.io/name"}
_POLICY_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


def until(condition, what=None, timeout_s=120):
    """Poll until `condition` gives something true, and return that."""
    began = time.monotonic()
    while True:
        try:
            if value := condition():
                return value
        except ApiError as error:
            value = error
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, f"still waiting for {what or condition}: {value}"
        time.sleep(min(0.05 + waited_s / 10, 1))


@contextmanager
def only_loopback():
    """For this thread, and for the threads and processes that it starts meanwhile."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outer:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outer.fileno(), _CLONE_NEWNET) == 0


def free_ports(count):
    """Below the range of outgoing connections, so that none is taken before it is bound."""
    ports, worker = set(), int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8
    while len(ports) < count:
        with socket.socket() as probe:
            port = 12_000 + 2500 * worker + secrets.randbelow(2500)
            if probe.connect_ex(("127.0.0.1", port)):
                ports.add(port)
    return list(ports)


def write_certificate(folder):
    """One self-signed certificate is the authority, and serves the API and both webhooks."""
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=rackslice-tests")
    hosts = [
        x509.IPAddress(ip_address("127.0.0.1")),
        x509.DNSName("kueue-webhook-service.kueue-system.svc"),
        x509.DNSName("kueue-ca"),
    ]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1000))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain)
    )


class ControlPlane:
    """A context manager. Each program's log is in `folder`."""

    controllers = (
        "job",
        "garbagecollector",
        "podgc",
        "persistentvolume-binder",
        "resourceclaim-controller",
    )
    frameworks = ("batch/job", "jobset.x-k8s.io/jobset", "pod")
    kinds = ()
    """The further kinds that a test may leave behind."""

    def __init__(
        self, folder, *, watch_nodes=True, node_grace_s=NODE_GRACE_S, kueue="kueue", policies=False
    ):
        """With `watch_nodes`, Kubernetes finds dead kubelets, taints their nodes and evicts.

        Only with `policies` does the API server get a feature gate, for MutatingAdmissionPolicy.
        """
        self.folder = Path(folder)
        self._watch_nodes = watch_nodes
        self._node_grace_s = node_grace_s
        self._kueue = kueue
        self._policies = policies
        self.processes = {}
        self._commands = {}
        servers = "etcd", "peer", "api", "kueue", "jobset", *OPERATORS
        self._ports = dict(zip(servers, free_ports(len(servers)), strict=True))
        self._certificate, self._key = self.folder / "tls.crt", self.folder / "tls.key"

    def __enter__(self):
        try:
            self._start_kubernetes()
            self._start_operators()
            self._start_kueue()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.kill(name)

    def start(self, name, *arguments, under=()):
        """With no arguments, as it was started before."""
        program = PROGRAMS[self._kueue if name == "kueue" else name]
        command = self._commands.setdefault(name, [*under, program, *arguments])
        # Inside a pod these would point a program at the real cluster.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("KUBE")}
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment
            )
        if name == "kube-apiserver":
            until(partial(self.api.call, "GET", "/api/v1/namespaces/default"), name, 300)
            until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", name, 300)

    def kill(self, name):
        """The API server ignores SIGTERM while watches are open."""
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    @contextmanager
    def nodes_unwatched(self):
        """For an outage of the API server, which would outlast the short grace of every node."""
        self.kill("node-controller")
        try:
            yield
        finally:
            self.start("node-controller")

    def kubectl(self, *arguments, text=None, check=True):
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        result = subprocess.run(
            [PROGRAMS["kubectl"], *own, *arguments],
            input=text,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not (check and result.returncode), result.stderr
        return result.stdout

    def apply(self, *objects):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", text=text)

    def write_kubeconfig(self, name, token):
        cluster = {
            "server": f"https://127.0.0.1:{self._ports['api']}",
            "certificate-authority": str(self._certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        return self._write(f"{name}.kubeconfig", config)

    def _write(self, name, value):
        (self.folder / name).write_text(json.dumps(value))
        return self.folder / name

    def _start_kubernetes(self):
        write_certificate(self.folder)
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig("admin", token)
        self.api = connect(str(self.kubeconfig))
        etcd, peer = (f"http://127.0.0.1:{self._ports[name]}" for name in ("etcd", "peer"))
        self.start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--experimental-watch-progress-notify-interval=1s",
        )
        self.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._ports['api']}",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *(_POLICY_FLAGS if self._policies else ()),
        )
        self._create_crds(self._kueue, "v1beta2")
        common = (
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=2000",
            "--kube-api-burst=2000",
        )
        self._create_other_crds()
        controllers = f"--controllers={','.join(self.controllers)}"
        self.start("kube-controller-manager", controllers, *common)
        self.start("kube-scheduler", *common)
        if self._watch_nodes:
            self.start(
                "node-controller",
                "--controllers=node-lifecycle-controller,taint-eviction-controller",
                "--node-monitor-period=1s",
                f"--node-monitor-grace-period={self._node_grace_s}s",
                "--node-eviction-rate=10",
                *common,
            )

    def _create_other_crds(self):
        """Before the garbage collector starts, which looks for new kinds only twice a minute."""
        self._create_crds("jobset", "v1alpha2")

    def _create_crds(self, program, version, pattern="crd/bases/*.yaml"):
        files = list((HOME / program / "config").glob(pattern))
        self.kubectl("create", *(f"--filename={path}" for path in files))
        for group, plural in (path.stem.split("_") for path in files):
            until(partial(self.api.call, "GET", f"/apis/{group}/{version}/{plural}"), plural)

    def _start_operators(self):
        config = {
            **self._manager_config("jobset"),
            "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
            "internalCertManagement": {"enable": False},
        }
        self._start_manager("jobset", config, "--zap-log-level=info")

    def _start_kueue(self):
        # Kueue reads outside certificates from /etc only. Its own manager keeps a valid one.
        pair = {"crt": self._certificate.read_text(), "key": self._key.read_text()}
        secret = {f"{use}.{part}": pair[part] for use in ("ca", "tls") for part in pair}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kueue-system"}},
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "kueue-webhook-server-cert", "namespace": "kueue-system"},
                "stringData": secret,
            },
        )
        webhook = {
            "clientConfig": self._webhook("kueue", "/convert"),
            "conversionReviewVersions": ["v1"],
        }
        patch = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
        for plural in (
            "localqueues",
            "clusterqueues",
            "workloads",
            "cohorts",
            "multikueueclusters",
        ):
            crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            self.api.call("PATCH", f"{crds}/{plural}.kueue.x-k8s.io", patch, timeout_s=120)
        config = {
            **self._manager_config("kueue"),
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "namespace": "kueue-system",
            "integrations": {"frameworks": list(self.frameworks)},
            "featureGates": {"VisibilityOnDemand": False},
        }
        if self._kueue == "kueue":
            config |= yaml.safe_load((ROOT / "deploy" / "kueue-config.yaml").read_text())
        else:
            config["featureGates"]["ElasticJobsViaWorkloadSlices"] = True
        shipped = HOME / self._kueue / "config" / "manager" / "controller_manager_config.yaml"
        config["controller"] = yaml.safe_load(shipped.read_text())["controller"]
        here = {"name": "kueue-manager-config", "namespace": "kueue-system"}
        data = {"controller_manager_config.yaml": yaml.safe_dump(config)}
        self.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": here, "data": data})
        self._start_manager("kueue", config)

    def _webhook(self, name, path):
        return {
            "url": f"https://127.0.0.1:{self._ports[name]}{path}",
            "caBundle": base64.b64encode(self._certificate.read_bytes()).decode(),
        }

    def _manager_config(self, name):
        return {
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {
                "host": "127.0.0.1",
                "port": self._ports[name],
                "certDir": str(self.folder),
            },
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 2000, "burst": 2000},
        }

    def _start_manager(self, name, config, *arguments, under=()):
        """Its own webhook configurations, but with a URL, since Services need a kubelet."""
        program = self._kueue if name == "kueue" else name
        text = (HOME / program / "config" / "webhook" / "manifests.yaml").read_text()
        configurations = list(filter(None, yaml.safe_load_all(text)))
        for configuration in configurations:
            configuration["metadata"]["name"] = f"{name}-{configuration['metadata']['name']}"
            for hook in configuration["webhooks"]:
                path = hook["clientConfig"]["service"]["path"]
                hook["clientConfig"] = self._webhook(name, path)
                hook["timeoutSeconds"] = 30
                if name in _OWN_PODS and path.endswith("-pod"):
                    # As its own kustomization does.
                    own = {"key": _OWN_PODS[name], "operator": "Exists"}
                    hook["objectSelector"] = {"matchExpressions": [own]}
        self.apply(*configurations)
        path = self._write(f"{name}.json", config)
        self.start(
            name, f"--kubeconfig={self.kubeconfig}", f"--config={path}", *arguments, under=under
        )

        def listening():
            assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._ports[name])) == 0

        until(listening, f"{name}'s webhook")
