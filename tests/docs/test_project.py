"""The shape of the package: its layers, what it imports, and its docs."""

import ast
import graphlib
import os
import re
import subprocess
import sys

import pytest
from support.helpers import ROOT, real_texts, run_python, write

import shardstore as ss
from shardstore import nanochat
from shardstore.cli.main import make_parser

LAYERS = [
    {"wording", "moved"},
    {"errors"},
    {"checks"},
    {"device", "cache", "ranges"},
    {"texts"},
    {"native", "workers", "storage"},
    {"order"},
    {"lanes"},
    {"records", "columns"},
    {"format"},
    {"tokenizer", "inputs"},
    {"write", "chat"},
    {"read"},
    {"pipeline"},
    {"views"},
    {"loader"},
    {"measure", "conversion", "nanochat", "adapters"},
    {"cli"},
    {"__main__"},
]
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


def import_graph():
    """For each module of the package, the others that it imports anywhere, even inside a function."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "shardstore").rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        names = [(node.module, f"{node.module}.{alias.name}") for node in imports for alias in node.names]
        graph[module] = {inner if inner in paths else outer for outer, inner in names if outer in paths}
        graph[module] -= {"shardstore", module}
    del graph["shardstore"]  # It imports each public name only when that is first used.
    return graph


def test_imports_run_down_the_layers():
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    for module, imported in import_graph().items():
        for other in imported:
            home, used = module.split(".")[1], other.split(".")[1]
            assert used == home or level[used] < level[home], f"{module} imports {other}"


def test_imports_make_no_circle():
    graph = import_graph()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)  # A circle raises, and is named.


def test_reading_and_help_load_nothing_heavy(store):
    code = """
import os, sys
before = dict(os.environ)
import shardstore as ss
from shardstore.cli.main import make_parser
make_parser().format_help()
assert "numpy" not in sys.modules
store = ss.open(sys.argv[1])
store.documents[0], store.token_bytes, next(iter(ss.Loader(ss.Packed(store, 8), 2, numpy=True)))
assert dict(os.environ) == before
print(*sorted({"torch", "datasets", "pyarrow", "tokenizers", "fsspec", "jinja2", "ssl"} & sys.modules.keys()))
"""
    assert run_python(code, store.path).strip() == ""


@pytest.mark.parametrize(
    ("module", "extra", "words"),
    [
        ("matplotlib", "plot", "compare {0} -t bytes --plot {0}.png"),
        ("distributed", "dask", "build {0} -o {0}.out -t bytes --scheduler tcp://127.0.0.1:1"),
        ("tiktoken", "tiktoken", "build {0} -o {0}.out -t tiktoken:gpt2"),
        ("s3fs", "s3", "build s3://bucket/key -o {0}.out -t bytes"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, cli, monkeypatch, module, extra, words):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"`{extra}` extra" in cli(*words.format(write(tmp_path / "a.txt", "a")).split(), status=1).err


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
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def without_numbers(text):
    """The numbers in an example's output depend on the text at hand, and the spacing depends on the numbers."""
    return re.sub(r"\d[\d,]*", "0", re.sub(r"[ \t]", "", text))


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
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    blocks = re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL)
    program = SHELL + "\n".join(code if language == "python" else f"shell({code!r})" for language, code in blocks)
    printed = run_python(program, cwd=tmp_path, env=environment)
    for line in "".join(re.findall(r"```output\n(.*?)```", page.read_text(), re.DOTALL)).splitlines():
        pattern = ".*".join(map(re.escape, without_numbers(line).split("...")))
        assert re.search(pattern, without_numbers(printed)), f"{line!r} is not in:\n{printed}"


def test_the_demo_learns(tmp_path):
    command = [sys.executable, ROOT / "scripts/demo.py", write(tmp_path / "a.jsonl", real_texts()), "--seconds", "2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    first, *_, last = map(float, re.findall(r"(\S+) validation bits per byte", printed))
    assert last < first
    assert "million tokens a second" in printed
