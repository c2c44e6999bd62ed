"""Builds a copy of the core that holds every mutant, each behind a run-time switch."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = Path(os.environ.get("RACKSLICE_MUTATION_DIR", ROOT / "target" / "mutation"))
COPY = WORK / "copy"


def cargo(*arguments, check=True):
    """Run cargo on the copy, and return its messages."""
    settings = {
        "CARGO_TARGET_DIR": str(WORK / "target"),
        "CARGO_PROFILE_SOAK_OPT_LEVEL": "1",
        "CARGO_INCREMENTAL": "0",
        "PYO3_BUILD_EXTENSION_MODULE": "1",
        "PYO3_PYTHON": sys.executable,
    }
    command = ["cargo", *arguments, "--profile=soak", "--message-format=json"]
    result = subprocess.run(
        command, cwd=COPY, env=os.environ | settings, stdout=subprocess.PIPE, check=check
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


def list_mutants():
    manifest, target = f"--manifest-path={HERE / 'Cargo.toml'}", WORK / "lister"
    subprocess.run(["cargo", "build", "--locked", manifest, f"--target-dir={target}"], check=True)
    for path in sorted(ROOT.glob("rust/core/src/**/*.rs")):
        source = path.read_bytes()
        fields = iter(subprocess.check_output([target / "debug/list-mutants", path]).split(b"\0"))
        for start, end, new in zip(fields, fields, fields, strict=False):
            start, end = int(start), int(end)
            yield {
                "file": str(path.relative_to(ROOT)),
                "line": source.count(b"\n", 0, start) + 1,
                "range": (start, end),
                "old": source[start:end].decode(),
                "new": new.decode(),
            }


def rewrite(file, mutants):
    """Write one file with its switches. Returns where each now starts and ends."""
    marks = []
    for number, mutant in mutants.items():
        if mutant["file"] == file:
            (start, end), new = mutant["range"], mutant["new"]
            if new in ("true", "false"):
                opening, closing = f"crate::switch::fix({number}, {new}, ", ")"
            else:
                opening = f"(if crate::switch::on({number}) {{ {new} }} else {{ "
                closing = " })" if new else "; })"
            # Numbers run from the outside in, which is the order in which switches must nest.
            marks += [(start, 1, number, opening), (end, 0, -number, closing)]
    source, text, done, places = (ROOT / file).read_bytes(), bytearray(), 0, {}
    for position, _, number, mark in sorted(marks):
        text += source[done:position] + mark.encode()
        places.setdefault(abs(number), []).append(len(text) - len(mark) * (number > 0))
        done = position
    (COPY / file).write_bytes(text + source[done:])
    return places


def drop_broken(mutants):
    """Take out the innermost mutant round each error, until there is none."""
    while True:
        places = {file: rewrite(file, mutants) for file in {m["file"] for m in mutants.values()}}
        messages = [m.get("message") for m in cargo("check", "-p", "rackslice-core", check=False)]
        errors = [m for m in messages if m and m["level"] == "error" and m["spans"]]
        if not errors:
            return
        broken = set()
        for error in errors:
            for span in sorted(error["spans"], key=lambda span: not span["is_primary"]):
                inside = places.get(span["file_name"], {}).items()
                if around := [n for n, (start, end) in inside if start <= span["byte_start"] < end]:
                    broken.add(max(around))
                    break
        if not broken:
            sys.exit(errors[0]["rendered"])
        for number in broken:
            del mutants[number]


def main():
    shutil.rmtree(COPY, ignore_errors=True)
    for folder in (".cargo", "rust", "benches/rust", "python"):
        shutil.copytree(ROOT / folder, COPY / folder)
    for file in ("Cargo.toml", "Cargo.lock"):
        shutil.copy(ROOT / file, COPY)
    shutil.copy(HERE / "switch.rs", COPY / "rust/core/src")
    library = COPY / "rust/core/src/lib.rs"
    lints = "#![allow(warnings, arithmetic_overflow, unconditional_panic)]"
    library.write_text(f"{lints}\n{library.read_text()}mod switch;\n")

    mutants = dict(enumerate(list_mutants(), 1))
    listed = len(mutants)
    drop_broken(mutants)
    print(f"{len(mutants)} of {listed} mutants compile", flush=True)

    packages = ["-p", "rackslice-core", "-p", "rackslice-python"]
    built = cargo("build", *packages, "--lib", "--tests")
    programs = {m["target"]["name"]: m["executable"] for m in built if m.get("executable")}
    shutil.copy(WORK / "target/soak/lib_core.so", COPY / "python/rackslice/_core.abi3.so")
    (WORK / "build.json").write_text(json.dumps({"programs": programs, "mutants": mutants}))


if __name__ == "__main__":
    main()
