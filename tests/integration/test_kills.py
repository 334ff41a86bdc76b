"""Short runs of scripts/kill_and_resume.py, and the faults that long runs of it have found."""

import os
import re
import subprocess
import sys

import pytest
from support.helpers import ROOT, real_texts, store_of

import shardstore as ss


@pytest.mark.slow
def test_killed_commands_resume_to_the_same_bytes():
    cases = ["build append", "convert overwrite, folder", "copy in place, folder"]
    command = [sys.executable, ROOT / "scripts/kill_and_resume.py", "--kills", "24", "--only", *cases]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    kills_by_case = re.findall(r"(?:folder|bucket) +\d+ +(\d+)", result.stdout)
    assert [int(kills) > 0 for kills in kills_by_case] == [True] * 4, result.stdout


def test_a_copy_keeps_its_drafts_in_the_work_folder(tmp_path, monkeypatch):
    """A draft that a kill left anywhere else would stay in the store for good."""
    source, drafts, replace = store_of(tmp_path / "source", real_texts(20)).path, [], os.replace

    def note_and_replace(draft, target):
        if str(draft).endswith(".tmp"):
            drafts.append(str(draft))
        replace(draft, target)

    monkeypatch.setattr(os, "replace", note_and_replace)
    ss.copy(source, tmp_path / "copy")
    assert drafts
    assert [draft for draft in drafts if ".shardstore-build" not in draft] == []


def test_an_export_that_is_cut_off_between_its_files_goes_on(tmp_path, store, monkeypatch):
    replace = os.replace

    def fail_at_the_idx(draft, target):
        if str(target).endswith("train.idx"):
            raise KeyboardInterrupt
        replace(draft, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", fail_at_the_idx)
        ss.convert(store, tmp_path, to="megatron")
    assert (tmp_path / "train.bin").exists()
    ss.convert(store, tmp_path, to="megatron")
    assert sorted(os.listdir(tmp_path)) == ["train.bin", "train.idx"]
