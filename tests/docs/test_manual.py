"""The manual and the help: they cover everything, their links lead somewhere, and their examples run."""

import os
import re
import sys

import pytest
from support.forked import run_script
from support.helpers import ROOT, real_texts, write

import shardstore as ss
from shardstore import nanochat
from shardstore.cli.main import make_parser

SHELL = """
def shell(code):
    import subprocess
    result = subprocess.run(["bash", "-euc", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    print(result.stdout)
"""
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def commands():
    return make_parser()._subparsers._group_actions[0].choices


def test_the_docs_describe_every_public_name_and_flag():
    """The API reference has them all by construction, so it doesn't count. Nor does a word outside of code."""
    pages = "".join(page.read_text() for page in PAGES if page.name != "api.md")
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|``.*?``|`[^`]+`", pages, re.DOTALL))))
    flags = {
        action.option_strings[0 if action.nargs == 0 else -1]
        for parser in commands().values()
        for action in parser._actions
        if action.option_strings
    }
    assert [
        name
        for name in [*ss.__all__, *nanochat.__all__, *flags - {"-h"}]
        if name not in words and name.replace("--", "--no-") not in words
    ] == []


def test_every_command_has_help_with_examples():
    for name, parser in commands().items():
        assert f"shardstore {name}" in parser.format_help().partition("examples:")[2]
        assert name in make_parser().format_help()


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_links_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"({page.relative_to(ROOT)})" not in readme.read_text()] == []


def without_numbers(text):
    """The numbers in an example's output depend on the text at hand, and the spacing depends on the numbers."""
    return re.sub(r"\d[\d,]*", "0", re.sub(r"[ \t]", "", text))


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_examples_run(tmp_path, page):
    """A page's `python` and `sh` blocks run in order, in one folder. Blocks that need a cluster are marked `text`.

    Each line of an `output` block must be printed, apart from its numbers. In those lines, `...` stands for anything.
    """
    texts = real_texts(600, 300)
    write(tmp_path / "data/part.jsonl", [{"text": text, "language": "ab"[i % 2]} for i, text in enumerate(texts)])
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day."}]
    write(tmp_path / "chats.jsonl", [{"messages": turns}] * 20)
    write(tmp_path / "pairs.jsonl", [{"english": "three digits", "regex": r"\d{3}"}] * 20)
    pair = {"prompt": turns[:1], "chosen": turns[1:], "rejected": [{"role": "assistant", "content": "Go away."}]}
    write(tmp_path / "preferences.jsonl", [pair] * 4)
    write(tmp_path / "alpaca.jsonl", [{"instruction": "Add these.", "input": "1, 2", "output": "3"}])
    variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    blocks = re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL)
    program = SHELL + "\n".join(code if language == "python" else f"shell({code!r})" for language, code in blocks)
    printed = run_script(write(tmp_path / "page.py", program), variables=variables, cwd=tmp_path)
    for line in "".join(re.findall(r"```output\n(.*?)```", page.read_text(), re.DOTALL)).splitlines():
        pattern = ".*".join(map(re.escape, without_numbers(line).split("...")))
        assert re.search(pattern, without_numbers(printed)), f"{line!r} is not in:\n{printed}"


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    printed = run_script(
        ROOT / "scripts/demo.py", write(tmp_path / "a.jsonl", real_texts()), "--seconds", "2", "--out", tmp_path
    )
    first, *_, last = map(float, re.findall(r"(\S+) validation bits per byte", printed))
    assert last < first
    assert "million tokens a second" in printed
    assert re.search(r"shardstore serve \S*corpus$", printed)
