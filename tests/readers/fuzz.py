"""Coverage-guided fuzzing of the readers. Any exception but a RacksliceError is a crash.

pip install atheris
python tests/readers/fuzz.py TARGET -max_total_time=120 SCRATCH_FOLDER tests/readers/files
"""

import sys
import warnings

import atheris

# These are imported first so that only this project's code is instrumented.
import numpy  # noqa: F401
import yaml  # noqa: F401

with atheris.instrument_imports():
    from rackslice import RacksliceError
    from rackslice._formats.fleet import Choices, parse_fleet, parse_health
    from rackslice._formats.logs.faults import parse_faults
    from rackslice._formats.logs.jobs import parse_jobs
    from rackslice._formats.slurm.hostlist import compress_hostlist, expand_hostlist
    from rackslice._formats.text import limits
    from rackslice._formats.text.source import decode
    from rackslice._formats.text.times import Notation
    from rackslice._policy_file import policy_from_file
    from rackslice._toml import parse_toml


def hostlist(source):
    names = expand_hostlist(source.text)
    assert expand_hostlist(compress_hostlist(names)) == names


def topology(source):
    nodes = parse_fleet(source, Choices(keep_first=len(source.text) % 2 == 0)).topology.nodes
    assert len(set(nodes)) == len(nodes) > 0


def jobs(source):
    log = parse_jobs(source, {}, Notation("--job-time-unit"))
    assert (log.submit_s[1:] >= log.submit_s[:-1]).all()
    assert (log.duration_s >= 0).all()
    assert ((log.nodes > 0) | (log.gpus > 0)).all()


def faults(source):
    log = parse_faults(source, {}, Notation("--fault-time-unit"))
    assert ((log.start_s >= 0) & (log.start_s <= log.end_s) & (log.end_s <= log.span_s)).all()


TARGETS = {
    "hostlist": hostlist,
    "topology": topology,
    "health": parse_health,
    "jobs": jobs,
    "faults": faults,
    "policy": lambda source: policy_from_file(parse_toml(source)),
}


def main():
    target = TARGETS[sys.argv.pop(1)]
    warnings.simplefilter("error")
    # A legal list of millions of names would only slow the search.
    limits.MAX_NODES = 2000

    def run(data):
        try:
            target(decode(data, "input"))
        except RacksliceError as error:
            assert "\n" not in str(error)  # noqa: PT017

    atheris.Setup(sys.argv, run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
