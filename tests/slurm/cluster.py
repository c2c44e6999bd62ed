"""A real Slurm of three 18-node racks, in namespaces whose only network is loopback."""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

# pytest starts a cluster once for each place in a test's list, so all lists begin alike.
CURRENT = ("26.05", "24.11")
VERSIONS = (*CURRENT, "22.05")
RACKS = {f"r{rack + 1}": [f"n{rack * 18 + node:03}" for node in range(1, 19)] for rack in range(3)}
NODES = [node for nodes in RACKS.values() for node in nodes]
CLIENTS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "unmunge")

# Only the backfill scheduler starts a heterogeneous job.
PROMPT_SCHEDULING = (
    "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2\n"
)

_SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
TopologyPlugin=topology/{plugin}
SlurmdParameters=config_overrides
StateSaveLocation=/cluster/state
SlurmdSpoolDir=/cluster/spool/%n
SlurmctldPidFile=/cluster/slurmctld.pid
SlurmdPidFile=/cluster/spool/%n.pid
SlurmctldLogFile=/cluster/slurmctld.log
SlurmdLogFile=/cluster/spool/%n.log
ReturnToService=0
KillWait=2
NodeName=n[001-054] NodeAddr=127.0.0.1 NodeHostname=localhost Port=[17001-17054] CPUs=4 Gres=gpu:4
PartitionName=train Nodes=ALL Default=YES
PartitionName=borrow Nodes=ALL
PartitionName=urgent Nodes=ALL
PartitionName=last Nodes=n[037-054]
Licenses=solver
"""
_ACCOUNTING_CONF = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageEnforce=limits,qos
AccountingStorageTRES=gres/gpu
PriorityType=priority/multifactor
PriorityWeightFairshare=100000
PriorityWeightQOS=1000000
PriorityWeightAge=1000
"""
_SLURMDBD_CONF = """\
AuthType=auth/none
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
LogFile=/cluster/slurmdbd.log
PidFile=/cluster/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
# The database lives in memory.
_MARIADB = """\
set -e
set -- --no-defaults --datadir=/run/db --tmpdir=/run --innodb-log-file-size=16M \\
    --innodb-use-native-aio=0 --innodb-snapshot-isolation=0
mariadb-install-db "$@" --force --skip-test-db
mariadbd "$@" --user=root --socket=/run/db.socket --bind-address=127.0.0.1 --skip-grant-tables \\
    >/cluster/mariadb.log 2>&1 &
"""
_TOPOLOGY_CONF = {
    "tree": "".join(f"SwitchName={rack} Nodes={','.join(nodes)}\n" for rack, nodes in RACKS.items())
    + "SwitchName=top Switches=r[1-3]\n",
    "block": "".join(f"BlockName={rack} Nodes={','.join(nodes)}\n" for rack, nodes in RACKS.items())
    + "BlockSizes=18,36\n",
}
# The daemons bind to what the host name resolves to, and never listen if there is one address.
# The last line is process 1: when its input closes, the kernel ends everything in the namespace.
_INIT = """\
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
mount --bind "$2" "$1/cluster"
mount --bind "$2/passwd" "$1/etc/passwd"
mount --rbind /dev "$1/dev"
mount -t tmpfs -o mode=755 tmpfs "$1/run"
mount -t proc proc "$1/proc"
mount -t sysfs -o ro sysfs "$1/sys"
echo ready
exec bash -c 'read -r'
"""


def on_slurm(*versions):
    """Run a test on these versions, in place of the current ones."""

    def mark(test):
        test.slurm_versions = versions
        return test

    return mark


def root_of(version):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "rackslice" / f"slurm-{version}"


def why_unavailable(version):
    """Why this Slurm cannot run here, or None."""
    if os.geteuid() != 0:
        return "Slurm's namespaces need root"
    for program in ("chroot", "ip", "nsenter", "unshare"):
        if not shutil.which(program):
            return f"{program} is missing; run .ci/install-slurm"
    if not (root_of(version) / ".packages").exists():
        return f"Slurm {version} is not unpacked at {root_of(version)}; run .ci/install-slurm"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this machine does not allow new namespaces"
    return None


def wait_for(condition, what, timeout_s=180):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return result


class Cluster:
    """slurmctld and 54 slurmd. `folder` is /cluster to them; `environment` reaches them."""

    def __init__(
        self, version, folder, extra_conf=PROMPT_SCHEDULING, *, accounting=False, files=None
    ):
        self.version = version
        self.plugin = "tree" if version == "22.05" else "block"
        self.folder = folder
        self._accounting = accounting
        self._files = files or {}
        self._extra_conf = extra_conf + _ACCOUNTING_CONF * accounting

    def __enter__(self):
        self._configure()
        namespaces = ["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child"]
        self._init = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", _INIT, "sh", root_of(self.version), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            assert self._init.stdout.readline() == b"ready\n"
            self._write_clients()
            if self._accounting:
                self._start_accounting()
            self.start_controller()
            self.run("bash", "-c", 'for node; do slurmd -N "$node"; done', "bash", *NODES)
            wait_for(self.all_idle, "every node to register")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._init.communicate(timeout=120)

    def _configure(self):
        for name in ("bin", "spool", "state"):
            (self.folder / name).mkdir(parents=True)
        self.folder.chmod(0o755)
        files = {
            "slurm.conf": _SLURM_CONF.format(plugin=self.plugin) + self._extra_conf,
            "passwd": (root_of(self.version) / "etc" / "passwd").read_text()
            + "owner:x:1000:65534::/:/bin/sh\n",
            "topology.conf": _TOPOLOGY_CONF[self.plugin],
            # Slurm counts a GPU only if it has a device file, and any device will do.
            "gres.conf": "Name=gpu File=/dev/null,/dev/zero,/dev/random,/dev/urandom\n",
            # Nothing here uses cgroups. 22.05 cannot say so, but leaves version 1 untouched.
            "cgroup.conf": f"CgroupPlugin={'cgroup/v1' if self.plugin == 'tree' else 'disabled'}\n",
        }
        for name, text in (files | self._files).items():
            (self.folder / name).write_text(text)

    def _write_clients(self):
        spaces = f"/proc/{self._init.pid}/ns"
        self.in_network = ["nsenter", f"--net={spaces}/net"]
        self._in_mounts = ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        self._enter = [
            "nsenter",
            *(f"--net={spaces}/net", f"--uts={spaces}/uts", f"--mount={spaces}/mnt"),
            f"--pid={spaces}/pid_for_children",
            *("chroot", str(root_of(self.version))),
            *("env", "--chdir=/cluster", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"),
            "SLURM_CONF=/cluster/slurm.conf",
        ]
        for client in CLIENTS:
            path = self.folder / "bin" / client
            path.write_text(f'#!/bin/sh\nexec {shlex.join(self._enter)} {client} "$@"\n')
            path.chmod(0o755)
        self.environment = {**os.environ, "PATH": f"{self.folder}/bin:{os.environ['PATH']}"}

    def run(self, *command, check=True):
        """Run a program inside the cluster, and return what it printed."""
        result = subprocess.run(
            [*self._enter, *map(str, command)],
            env={"PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not (check and result.returncode), f"{command}: {result.stderr}"
        return result.stdout

    def share(self, source, name):
        """Let the cluster read a folder of this machine, as /cluster/`name`."""
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        target = root_of(self.version) / "cluster" / name
        subprocess.run([*self._in_mounts, "mount", "-o", "bind,ro", source, target], check=True)

    def start_munge(self):
        """Only relays use it. Slurm's own daemons trust everyone."""
        self.run("mkdir", "/run/munge")
        self.run("mungekey", "--keyfile=/run/munge/key")
        files = (f"--{name}-file=/run/munge/{name}" for name in ("key", "log", "pid", "seed"))
        self.run("munged", "--force", *files)

    def _start_accounting(self):
        conf = self.folder / "slurmdbd.conf"
        conf.write_text(_SLURMDBD_CONF)
        conf.chmod(0o600)
        self.run("bash", "-c", _MARIADB)
        ping = ("mariadb-admin", "--no-defaults", "--socket=/run/db.socket", "ping")
        wait_for(lambda: "alive" in self.run(*ping, check=False), "MariaDB")
        self.run("slurmdbd")
        wait_for(lambda: "normal" in self.run("sacctmgr", "show", "qos", check=False), "slurmdbd")
        self.run("sacctmgr", "--immediate", "add", "cluster", "test")

    def add_accounts(self, shares):
        """Root and the ordinary user may use each of them."""
        for name, share in shares.items():
            self.run("sacctmgr", "--immediate", "add", "account", name, f"fairshare={share}")
            self.run("sacctmgr", "--immediate", "add", "user", "root,owner", f"account={name}")

    def start_controller(self):
        self.run("slurmctld")
        wait_for(lambda: "UP" in self.run("scontrol", "ping", check=False), "slurmctld")

    def stop_controller(self):
        pid = (self.folder / "slurmctld.pid").read_text().strip()
        script = 'kill "$1"; while [ -e "/proc/$1" ]; do sleep 0.05; done'
        self.run("bash", "-c", script, "bash", pid)

    def all_idle(self):
        return self.run("sinfo", "-h", "-o", "%T").split() == ["idle"]
