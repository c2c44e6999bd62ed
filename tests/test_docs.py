"""The documentation's examples run and print what it says, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import rackslice
from rackslice._cli import cli
from tests.commands import run

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(
    r"(?<!<!-- not run -->\n)^```python\n(?P<code>.*?)^```\n(\n?```text\n(?P<output>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)
# In a console block, but for the commands that need a cluster. The output may be left out.
SESSION = re.compile(
    r"^\$ rackslice (?!kube|slurm)(?P<arguments>.*)\n(?P<output>(?:(?!\$ |```).*\n)*)", re.MULTILINE
)
DIVIDER = "-- the next example --"


def examples(page):
    return list(EXAMPLE.finditer(page.read_text()))


def trimmed(text):
    return [line.rstrip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_print_what_the_page_says(page, tmp_path):
    found = examples(page)
    script = tmp_path / "examples.py"
    script.write_text(f"\nprint({DIVIDER!r})\n".join(example["code"] for example in found))
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    for example, printed in zip(found, result.stdout.split(DIVIDER), strict=True):
        if example["output"] is not None:
            assert trimmed(printed) == trimmed(example["output"])


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        pytest.param(*found.groups(), id=f"{page.name}-{number}")
        for page in PAGES
        for number, found in enumerate(SESSION.finditer(page.read_text()))
    ],
)
def test_commands_print_what_the_page_says(arguments, output, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    is_refused = output.startswith("rackslice: refused")
    result = run(*shlex.split(arguments), status=3 if is_refused else 0)
    printed = "\n".join(trimmed(result.stderr if is_refused else result.stdout))
    lines = (".*" if line == "..." else re.escape(line) for line in trimmed(output or "..."))
    assert re.fullmatch("\n".join(lines), printed, re.DOTALL), printed


def test_commands_that_need_a_cluster_or_a_file_have_real_options():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    lines = re.findall(r"^rackslice (.*?)(?: -- .*| [|#].*)?$", blocks, re.MULTILINE)
    assert lines
    for line in lines:
        command, words = cli, line.split()
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command is not None, line
        known = {flag for option in command.params for flag in option.opts}
        assert set(re.findall(r" (--[a-z-]+)", line)) <= known | {"--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_every_public_name_and_policy_field_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    names = [name for name in rackslice.__all__ if not name.startswith("_")]
    assert [name for name in [*names, *rackslice.Policy().to_dict()] if name not in text] == []
