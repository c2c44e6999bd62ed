"""What Slurm's commands print of the model."""

from rackslice._formats.slurm.hostlist import compress_hostlist
from rackslice._slurm.jobs import FIELDS


def answer(slurm, command):
    if command[0] == "squeue":
        separator = command[-1].rpartition(":")[2]
        rows = (_row(slurm, job) for job in slurm.jobs.values())
        return "".join(f"{row.get(name, '')}{separator}" for row in rows for name in FIELDS)
    if command[0] == "sacctmgr":
        return slurm.qos_flags
    lines = _sinfo(slurm, command) if command[0] == "sinfo" else _show(slurm, command)
    return "".join(f"{line}\n" for line in lines)


def _sinfo(slurm, command):
    if "StateComplete" in command[-1]:
        used = {node for job in slurm.jobs.values() for node in job.nodes}
        return [f"{node}|{_state(slurm, node)}|{int(node in used)}" for node in slurm.nodes]
    if "--format=%N|%o" in command:
        # The nodes of a rack share a host.
        return [f"{node}|{rack}.test" for rack, nodes in slurm.racks.items() for node in nodes]
    if "--format=%T|%E" in command:
        node = command[-2].removeprefix("--nodes=")
        return [f"completing{'*' * (node in slurm.silent)}|{slurm.reasons.get(node, 'none')}"]
    partitions = {"train": slurm.nodes, "borrow": slurm.nodes, "first": slurm.racks["r0"]}
    return [f"{name}|{','.join(nodes)}|gpu:4" for name, nodes in partitions.items()]


def _show(slurm, command):
    what = command[command.index("show") + 1]
    if what == "topology":
        return [f"SwitchName={rack} Nodes={','.join(it)}" for rack, it in slurm.racks.items()]
    if what == "reservation":
        return [
            f"ReservationName={name} StartTime={it.start:.0f} EndTime={it.end:.0f} "
            f"Nodes={compress_hostlist(it.nodes)} Flags={it.flags}"
            for name, it in slurm.reservations.items()
        ] or ["No reservations in the system"]
    if what == "partition":
        return [f"PartitionName={name} {text}" for name, text in slurm.partitions.items()]
    if what == "job":
        job = slurm.jobs[command[-1]]
        return [f"JobId=1 {f'ArrayTaskThrottle={job.throttle} ' * bool(job.throttle)}JobName=x"]
    if what == "config" and slurm.limits:
        return ["AccountingStorageEnforce = limits", "AccountingStorageType = slurmdbd"]
    return {"assoc_mgr": [slurm.limits], "licenses": ["LicenseName=solver Total=2"]}.get(what, [])


def _state(slurm, node):
    flags = {"drain": slurm.drained, "not_responding": slurm.silent, "fail": slurm.failing}
    flags["maintenance"] = {
        node
        for it in slurm.reservations.values()
        if "MAINT" in it.flags and it.start <= slurm.now
        for node in it.nodes
    }
    base = "down" if node in slurm.down else slurm.states.get(node, "idle")
    return "+".join((base, *(flag for flag, nodes in flags.items() if node in nodes)))


def _reason(slurm, job):
    if job.reason or job.held:
        return job.reason or "JobHeldUser"
    if job.state == "PENDING" and slurm.now < job.not_before:
        return "BeginTime"
    return "Reservation" if slurm.is_parked(job) else "None"


def _row(slurm, job):
    minutes, seconds = divmod(job.time_limit_s, 60)
    return {
        **{"JobArrayID": job.id, "State": job.state, "Reason": _reason(slurm, job), "QOS": job.qos},
        **{"Partition": job.partition, "NumNodes": job.size, "RestartCnt": job.restarts},
        **{"Comment": job.comment, "admin_comment": job.note, "UserID": job.user_id},
        **{"Account": job.account, "AssocID": job.user_id, "Reservation": job.reservation},
        "MaxNodes": job.most or job.size,
        "PriorityLong": 0 if job.held or job.reason == "BadConstraints" else job.priority,
        "NodeList": compress_hostlist(job.nodes),
        "ReqNodes": ",".join(job.pin),
        "ExcNodes": ",".join(job.excluded),
        "TimeLimit": f"{minutes}:{seconds:02}" if job.time_limit_s else "UNLIMITED",
        "StartTime": int(job.started) or "N/A",
        "SubmitTime": 1_800_000_000,
        "EligibleTime": int(job.not_before) or "N/A",
        "AccrueTime": 1_800_000_000 if job.gains_age else "N/A",
        "tres-per-job": f"gres/gpu:{job.gpus}" if job.gpus else "",
        "tres-alloc": f"node={job.size},gres/gpu={job.gpus or 4 * job.size}",
        **job.printed,
    }
