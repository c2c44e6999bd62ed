"""Runs the everyday tests against the mutants that build.py compiled, and lists the survivors.

A test is a Rust unit test, one seed of a simulation, or a test in tests/core. Each mutant meets
only the tests that reach it. A second run takes the survivors on to the tests they have not met.
"""

import argparse
import gc
import json
import os
import random
import resource
import signal
import statistics
import subprocess
import sys
from collections import Counter

import pytest
from _pytest.runner import runtestprotocol
from build import COPY, ROOT, WORK

# The everyday batches of rust/core/tests/simulation/main.rs.
SEEDS = {"no_rule": 300, "damaged_snapshots": 60, "backfill": 50}
MEMORY_BYTES = 2 << 30
NO_MUTANT = str(2**32 - 1)


def spent_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_rust(command, settings, limit_s):
    program, *arguments = command
    try:
        result = subprocess.run(
            [program, "--test-threads=1", *arguments],
            env=settings,
            capture_output=True,
            timeout=limit_s,
        )
    except subprocess.TimeoutExpired:
        return "time-out"
    return "failure" if result.returncode else None


def run_python(items, settings, limit_s):
    """Fork, so that pytest starts and collects once for all the mutants."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {0: None, -signal.SIGALRM: "time-out"}.get(code, "failure")
    try:
        os.environ.update(settings)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        signal.setitimer(signal.ITIMER_REAL, limit_s)
        for item in items:
            if any(report.failed for report in runtestprotocol(item, log=False)):
                os._exit(1)
        os._exit(0)
    finally:
        os._exit(1)


class Ledger(dict):
    """A dictionary that outlasts an interrupted run."""

    def __init__(self, name):
        self.path = WORK / f"{name}.jsonl"
        self.path.touch()
        super().__init__(map(json.loads, self.path.read_text().splitlines()))

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        with self.path.open("a") as file:
            print(json.dumps([key, value]), file=file)


class Hunt:
    """A pytest plugin, which takes over once the tests are collected."""

    def __init__(self, options):
        built = json.loads((WORK / "build.json").read_text())
        self.options, self.mutants = options, built["mutants"]
        self.reach, self.results = Ledger("reach"), Ledger("results")
        unit, simulation = built["programs"]["rackslice_core"], built["programs"]["simulation"]
        listed = subprocess.check_output([unit, "--list", "--format=terse"], text=True).split()
        self.rust = {name[:-1]: ([unit, "--exact", name[:-1]], {}) for name in listed[::2]}
        self.seeds = {
            f"{test} {seed}": ([simulation, test], {"SEEDS": str(seed)})
            for test, seeds in SEEDS.items()
            for seed in range(seeds)
        }
        self.rust |= self.seeds

    def pytest_runtestloop(self, session):
        assert not session.testsfailed, "the tests could not be collected"
        self.python = {item.nodeid: item for item in session.items}
        # What pytest loads for its first test is then loaded in every fork.
        runtestprotocol(next(i for i in session.items if "test_queue" in i.nodeid), log=False)
        gc.freeze()
        for name in self.rust | self.python:
            if name not in self.reach:
                self.survey(name)
        self.cost_s = {name: found["cost_s"] for name, found in self.reach.items()}
        # A mutant's Python tests share one fork, which is nearly all that a usual one costs.
        fork_s = statistics.median(map(self.cost_s.get, self.python))
        self.cost_s.update({name: max(self.cost_s[name] - fork_s, 0.001) for name in self.python})
        numbers = self.options.numbers or list(self.mutants)
        # Wherever a run is stopped, it has tried a random sample.
        random.Random(0).shuffle(numbers)
        for number in numbers:
            result = self.results.get(number, {"met": [], "caught": None})
            if not result["caught"]:
                self.results[number] = self.chase(number, result["met"])
        return True

    def run(self, names, limit_s, **settings):
        if names[0] in self.python:
            return run_python([self.python[name] for name in names], settings, limit_s)
        command, seed = self.rust[names[0]]
        return run_rust(command, settings | seed, limit_s)

    def survey(self, name):
        """Record which mutants a test reaches, how often, and what it costs."""
        log = WORK / "reached"
        log.write_text("")
        assert not self.run([name], 600, MUTANT="0", REACHED=str(log)), f"{name} fails as it is"
        doublings, before_s = Counter(log.read_text().split()), spent_s()
        self.run([name], 600, MUTANT=NO_MUTANT)
        self.reach[name] = {"cost_s": spent_s() - before_s, "doublings": doublings}

    def affordable(self, number, names, met):
        """As far as the effort goes: the quickest tests, and the seeds with most visits."""
        doublings = {name: self.reach[name]["doublings"].get(number) for name in names.keys() - met}
        price = {
            name: (name in self.seeds, self.cost_s[name] / (2**n if name in self.seeds else 1))
            for name, n in doublings.items()
            if n
        }
        left_s = self.options.effort_s
        for name in sorted(price, key=price.get):
            if self.cost_s[name] <= left_s:
                left_s -= self.cost_s[name]
                yield name

    def chase(self, number, met):
        rust, python = (list(self.affordable(number, n, met)) for n in (self.rust, self.python))
        for names in filter(None, [*([name] for name in rust), python]):
            limit_s = 0.5 + 10 * sum(map(self.cost_s.get, names))
            if outcome := self.run(names, limit_s, MUTANT=number):
                return {
                    "met": [],
                    "caught": f"{'Rust' if names[0] in rust else 'Python'} {outcome}",
                }
        return {"met": met + rust + python, "caught": None}

    def report(self):
        for number, mutant in self.mutants.items():
            if number in self.results and not self.results[number]["caught"]:
                old, new = (" ".join(mutant[side].split()) for side in ("old", "new"))
                print(f"{number} {mutant['file']}:{mutant['line']}: {old} => {new or 'skipped'}")
        print(dict(Counter(result["caught"] or "survived" for result in self.results.values())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", help="only these mutants")
    parser.add_argument(
        "--effort-s", type=float, default=0.3, help="for each mutant, in Rust and again in Python"
    )
    hunt = Hunt(parser.parse_args())
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path.insert(0, str(COPY / "python"))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = ["-qs", "--tb=no", "--assert=plain", "-pno:faulthandler", str(ROOT / "tests/core")]
    status = pytest.main(arguments, plugins=[hunt])
    hunt.report()
    sys.exit(status)


if __name__ == "__main__":
    main()
