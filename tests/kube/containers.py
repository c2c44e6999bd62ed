"""A kubelet that runs its pods' commands, each in namespaces of its own but for the network."""

import contextlib
import itertools
import os
import shlex
import signal
import subprocess
import threading
import time
from datetime import datetime
from functools import reduce

from rackslice._kube.client.events import timestamp
from tests.kube.kubelet import Kubelet, ended


class Container:
    """Its command is process 1, so that its end is that of all that it has started."""

    def __init__(self, pod, script, environment, log):
        self.pod, self.node, self.log = pod, pod["spec"]["nodeName"], log
        namespaces = "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                ["unshare", *namespaces, "sh", "-ec", script],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def signal(self, number, *, everyone=False):
        pids = _pgrep("--parent", self.process.pid) if self.process.poll() is None else []
        if pids and everyone and number != signal.SIGKILL:
            pids = _pgrep("--ns", pids[0], "--nslist", "pid")
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def _pgrep(*arguments):
    found = subprocess.run(["pgrep", *map(str, arguments)], capture_output=True).stdout
    return list(map(int, found.split()))


class RunningKubelet(Kubelet):
    """Every image is `environment`. Volumes go under /run or /mnt. A Service is 127.0.0.1."""

    def __init__(self, api, folder, environment, **options):
        super().__init__(api, **options)
        self._folder, self._environment = folder, environment
        self._numbers = itertools.count(1)
        self._names = {}
        self.containers = {}
        """By the pod's UID."""

    def __exit__(self, *error):
        super().__exit__(*error)
        self.end_containers()

    def end_containers(self, node=None):
        for uid, container in list(self.containers.items()):
            if node in (None, container.node):
                del self.containers[uid]
                container.process.kill()
                container.process.wait()

    def signal_node(self, node, number):
        """With SIGKILL or SIGSTOP its kubelet falls silent too, and nobody is told."""
        if number != signal.SIGCONT:
            self.dead.add(node)
        for container in list(self.containers.values()):
            if container.node == node:
                container.signal(number, everyone=True)

    def _start(self, pod):
        uid, number = pod["metadata"]["uid"], next(self._numbers)
        ip, (spec,) = f"127.1.{number // 250}.{number % 250 + 1}", pod["spec"]["containers"]
        hostname = pod["spec"].get("hostname", pod["metadata"]["name"])
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        script = [f"hostname {hostname}", "mount -t tmpfs none /run", "mount -t tmpfs none /mnt"]
        script.append(f"mount --bind {self._publish(pod, hostname, ip)} /etc/hosts")
        for mount in spec.get("volumeMounts", ()):
            source = self._volume(pod, volumes[mount["name"]])
            script += [f"mkdir {mount['mountPath']}", f"mount --bind {source} {mount['mountPath']}"]
        script.append(f"exec {shlex.join([*spec['command'], *spec.get('args', ())])}")
        variables = {each["name"]: _value(pod, each) for each in spec.get("env", ())}
        log = self._folder / f"{number:03}-{hostname}.log"
        container = Container(pod, "\n".join(script), self._environment | variables, log)
        self.containers[uid] = container
        self._persist(lambda pod: self._post(pod, lambda _: _addressed(ip), ("Pending",)), pod)
        self._report(pod, "Running", {"running": {"startedAt": timestamp()}})
        threading.Thread(target=self._wait, args=(container,), daemon=True).start()

    def _wait(self, container):
        phase = "Failed" if container.process.wait() else "Succeeded"
        if container.node not in self.dead:
            self._persist(lambda pod: self.end(pod, phase), container.pod)

    def _remove(self, pod):
        container = self.containers.get(pod["metadata"]["uid"])
        if container and container.process.poll() is None and not ended(pod):
            threading.Thread(target=self._terminate, args=(container, pod), daemon=True).start()
        else:
            super()._remove(pod)

    def _terminate(self, container, pod):
        deadline = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]).timestamp()
        container.signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            container.process.wait(max(deadline - time.time(), 2))
        container.signal(signal.SIGKILL)
        container.process.wait()
        self._persist(super()._remove, pod)

    def _publish(self, pod, hostname, ip):
        """The hosts file that stands in for DNS. It is bound into containers, so it stays put."""
        services = self._api.call("GET", "/api/v1/services")["items"]
        with self._lock:
            self._names["localhost"] = "127.0.0.1"
            for service in services:
                self._names["{name}.{namespace}.svc".format(**service["metadata"])] = "127.0.0.1"
            self._names[hostname] = ip
            if subdomain := pod["spec"].get("subdomain"):
                self._names[f"{hostname}.{subdomain}"] = ip
            path = self._folder / "hosts"
            path.touch()
            with path.open("r+") as file:
                file.write("".join(f"{ip:15} {name}\n" for name, ip in self._names.items()))
        return path

    def _volume(self, pod, volume):
        def call(method, path, body=None):
            here = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
            return self._api.call(method, f"{here}/{path}", body)

        if claim := volume.get("persistentVolumeClaim"):
            name = call("GET", f"persistentvolumeclaims/{claim['claimName']}")["spec"]["volumeName"]
            found = self._api.call("GET", f"/api/v1/persistentvolumes/{name}")
            return found["spec"]["hostPath"]["path"]
        files = {}
        if "configMap" in volume:
            files = call("GET", f"configmaps/{volume['configMap']['name']}")["data"]
        for source in volume.get("projected", {}).get("sources", ()):
            wanted, metadata = source["serviceAccountToken"], pod["metadata"]
            bound = {"apiVersion": "v1", "kind": "Pod", **{k: metadata[k] for k in ("name", "uid")}}
            request = {"spec": {"audiences": [wanted["audience"]], "boundObjectRef": bound}}
            path = f"serviceaccounts/{pod['spec']['serviceAccountName']}/token"
            files[wanted["path"]] = call("POST", path, request)["status"]["token"]
        folder = self._folder / f"{pod['metadata']['uid']}-{volume['name']}"
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder


def _addressed(ip):
    return {"podIP": ip, "podIPs": [{"ip": ip}]}


def _value(pod, variable):
    if "valueFrom" not in variable:
        return variable["value"]
    path, _, key = variable["valueFrom"]["fieldRef"]["fieldPath"].removesuffix("']").partition("['")
    return reduce(dict.__getitem__, filter(None, (*path.split("."), key)), pod)
