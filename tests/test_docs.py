"""The manual is true: its commands give the output that it shows, and its links lead somewhere.

A block marked `sh` is run, and the `text` blocks after it are lines of its output, in which `…`
stands for anything. A `python` block that starts with `# NAME.py` is saved under that name first,
and one that starts with `# NAME.reduced/repro.py` is that file's content.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import CORPORA, ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
COST = re.compile(r"; \d+ checks, [\d.]+ s")


def examples_of(page):
    """Each is a list of commands that share a folder, with the lines that they print."""
    examples = []
    for language, text in BLOCK.findall(page.read_text()):
        if language == "sh" and re.match(
            r"(! )?(python|head -1|relayreduce check) \S+\.reduced", text
        ):
            examples[-1].append((text.strip(), []))
        elif language == "sh" and re.match(r"(! |python \S+ && )?relayreduce ", text):
            examples.append([(text.strip(), [])])
        elif language == "python" and (named := re.match(r"# (\S+\.reduced/repro\.py)\n", text)):
            examples[-1].append((f"cat {named[1]}", text.splitlines()[1:]))
        elif language == "text":
            examples[-1][-1][1].extend(text.splitlines())
    in_tables = re.findall(r"`(relayreduce \w+ corpora/[^`]+)`", page.read_text())
    installing = re.findall(r"\.venv/bin/(relayreduce .*)", page.read_text())
    return examples + [[(command, [])] for command in in_tables + installing]


def shows(output, line):
    pattern = ".*".join(map(re.escape, COST.sub("…", line).split("…")))
    return re.search(f"(?m)^{pattern}$", output) is not None


@pytest.mark.docs
@pytest.mark.parametrize(
    ("page", "example"),
    [
        pytest.param(page, example, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, example in enumerate(examples_of(page))
    ],
)
def test_an_example_prints_what_the_page_shows(page, example, tmp_path):
    (tmp_path / "corpora").symlink_to(CORPORA)
    if "shrink bug.relay" in example[0][0]:  # The README's first command runs in its case's folder.
        shutil.copytree(CORPORA / "relay/scale-through-relu", tmp_path, dirs_exist_ok=True)
    for _, text in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / named[1]).write_text(text)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, lines in example:
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        assert [line for line in lines if not shows(done.stdout, line)] == [], done.stdout


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    text = re.sub("`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


def test_every_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    helps = "".join(cli(command, "--help").stdout for command in ("shrink", "check", "triage"))
    options = set(re.findall(r"--[a-z][a-z-]+", helps))
    have_a_letter = {"--help", "--output", "--jobs", "--quiet", "--verbose"}
    assert "--inputs" in options
    assert {option for option in options if option not in manual} <= have_a_letter
