//! Lets `cargo mutants` judge a mutant by the core's Python tests too. See docs/testing.md.

use std::env::consts::DLL_SUFFIX;
use std::path::Path;
use std::process::Command;

fn run(command: &mut Command) {
    let status = command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

#[test]
#[ignore = "for cargo mutants: it needs pytest on the PATH, and repeats what tests/run does"]
fn the_python_tests_pass_on_this_build() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = folder.with_file_name(format!("mutants/lib_core{DLL_SUFFIX}"));
    run(Command::new(env!("CARGO")).args(["build", "--profile=mutants", "-prackslice-python"]));
    run(Command::new("cp").args(["-Rp", "python/rackslice"]).arg(folder));
    run(Command::new("cp").arg(library).arg(folder.join("rackslice/_core.abi3.so")));
    let options = ["--exitfirst", "--failed-first", "--override-ini=testpaths=tests/core"];
    run(Command::new("pytest").args(options).env("PYTHONPATH", folder));
}
