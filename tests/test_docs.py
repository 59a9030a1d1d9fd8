"""The manual's examples run, its commands and links exist, and its references are current."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate
from spanloop_evals._config.reading import read_config
from tests.harness import free_port

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    """Those that are marked as a file are left to test_guides.py."""
    found = re.findall(
        rf"^(<!-- (?:not run|file): .+ -->\n)?```{language}\n((?s:.*?))^```", page.read_text("utf-8"), re.MULTILINE
    )
    return [code for excuse, code in found if not excuse]


def with_blocks(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@with_blocks("python")
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n\n".join(blocks(page, "python")), encoding="utf-8")
    nowhere = f"http://127.0.0.1:{free_port()}"
    env = {**os.environ, "SPANLOOP_ENDPOINT": nowhere, "OPENAI_BASE_URL": nowhere, "ANTHROPIC_BASE_URL": nowhere}
    ran = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@with_blocks("toml")
def test_toml_examples_are_valid(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "spanloop.toml").write_text(text, encoding="utf-8")
        read_config(tmp_path / "spanloop.toml")


@with_blocks("sh")
def test_commands_and_flags_in_examples_exist(page):
    known = {
        path: {flag for p in command.params for flag in p.opts + p.secondary_opts}
        for path, command in generate.commands()
    }
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if called := re.match(r"(?:\$ |\S*/)?(spanloop [^|>#&]*)", line):
            words = shlex.split(called[1])
            [flags] = [flags for path, flags in known.items() if words[: len(path.split())] == path.split()]
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= flags | {"--help"}, line


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles}, (
                    page.name,
                    anchor,
                )


def test_generated_references_are_current():
    assert [page.name for page, text in generate.pages().items() if page.read_text("utf-8") != text] == [], (
        "run make docs"
    )
