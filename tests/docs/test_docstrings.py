"""The `>>>` examples in the source's docstrings give what they show."""

import doctest
import importlib

import pytest
from support.helpers import ROOT

WITH_EXAMPLES = [path for path in sorted((ROOT / "shardstore").rglob("*.py")) if ">>> " in path.read_text()]


@pytest.mark.parametrize("name", [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in WITH_EXAMPLES])
def test_the_examples_run(name):
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted
    assert not results.failed
