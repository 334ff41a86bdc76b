"""Read the Hugging Face Hub at one commit, so that a push can't change an input while it is read."""

from typing import Any

from shardstore.storage.retries import with_retries

_commits: dict[tuple[str, str, str], str] = {}  # by a repository's kind and name, and a revision


def commit_of(address: str, kind: str, name: str, revision: str | None, api: Any = None) -> str:
    """Ask which commit a branch or a tag stands for now. `address` is for messages."""
    from huggingface_hub import HfApi

    return str(with_retries(address, lambda: (api or HfApi()).repo_info(name, repo_type=kind, revision=revision)).sha)


def pinned_path(system: Any, path: str, *, asks_again: bool) -> str:
    """Return the path of an hf:// file at a commit: "datasets/owner/name@1f2e.../data/a.jsonl".

    A commit's folders never change, so the client lists each of them only once. The Hub limits how often it may be
    asked, so a process keeps to the commit that it first heard of, unless it `asks_again`.
    """
    from huggingface_hub import HfApi

    place = system.resolve_path(path)
    if not hasattr(place, "repo_id"):  # One of the Hub's buckets, which have no commits.
        system.invalidate_cache(path)
        return path
    key = place.repo_type, place.repo_id, place.revision
    if asks_again or key not in _commits:
        _commits[key] = commit_of(f"hf://{path}", *key, HfApi(system.endpoint, system.token))
    prefix = "" if place.repo_type == "model" else f"{place.repo_type}s/"
    return f"{prefix}{place.repo_id}@{_commits[key]}/{place.path_in_repo}"
