"""The shape of the package: its layers, and what it imports."""

import ast
import graphlib
import sys

import pytest
from support.helpers import ROOT, run_python, write

LAYERS = [
    {"wording", "moved", "callers"},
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
    {"measure", "conversion", "nanochat", "adapters", "server"},
    {"cli"},
    {"__main__"},
]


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
