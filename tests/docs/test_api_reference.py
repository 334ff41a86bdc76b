"""docs/api.md is what scripts/api_reference.py makes of today's code."""

import importlib.util
import re

import pytest
from support.helpers import DATA, ROOT

import shardstore as ss


@pytest.fixture(scope="module")
def script():
    spec = importlib.util.spec_from_file_location("api_reference", ROOT / "scripts/api_reference.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_page_is_up_to_date(script):
    is_current = script.PAGE.read_text(encoding="utf-8") == script.make_page()
    assert is_current, "docs/api.md is out of date. Run: python scripts/api_reference.py"


def test_a_new_name_is_found(script, monkeypatch):
    def tally(store: ss.Store, *, limit: int | None = None) -> list[int]:
        """Count each id."""

    tally.__module__ = "shardstore.unheard_of"
    monkeypatch.setattr(ss, "tally", tally, raising=False)
    monkeypatch.setattr(ss, "__all__", [*ss.__all__, "tally"])
    assert (
        "ss.tally(store: Store, *, limit: int | None = None) -> list[int]\n```\n\nCount each id." in script.make_page()
    )


def test_a_new_method_is_found(script, monkeypatch):
    def rewind(self, steps: int = 1) -> None:
        """Go back."""

    monkeypatch.setattr(ss.Loader, "rewind", rewind, raising=False)
    assert "#### Loader.rewind\n\n```text\nrewind(steps: int = 1)\n```\n\nGo back." in script.make_page()


@pytest.mark.slow
def test_no_promised_member_is_left_out(script):
    promised = re.findall(r"^([A-Z]\w+)\.(\w+)$", (DATA / "surface.txt").read_text(), re.MULTILINE)
    assert promised
    for name, member in promised:
        classes = [cls for cls in getattr(ss, name).__mro__ if cls.__name__ in ss.__all__]
        assert any(member in found for cls in classes for found in script.members(cls)), f"{name}.{member}"
