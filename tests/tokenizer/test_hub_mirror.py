"""`-t NAME` behind a mirror of the Hub that serves files by name, but can't list a repository's tree."""

import hashlib
import http.server
import json
import os
import shutil
import threading

import pytest
import tokenizers
from support.helpers import run_python

OLD, NEW = "a" * 40, "b" * 40
PRINT_EOS = "import shardstore as ss; print(ss.load_tokenizer('owner/model').special_ids['eos'])"


def files_with(eos):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    tokenizer.add_special_tokens(["<old>", "<new>"])
    return {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps({"eos_token": eos})}


FILES = {OLD: files_with("<old>"), NEW: files_with("<new>")}


class Mirror(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, text, commit):
        data = (text or "").encode()
        self.send_response(200 if data else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha1(data).hexdigest()}"')
        self.send_header("Content-Length", len(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def do_GET(self):
        path, main = self.path.partition("?")[0], self.server.main
        if path.endswith(self.server.moves_after):
            self.server.main = NEW
        if "/resolve/" in path:
            revision, name = path.split("/")[-2:]
            commit = main if revision == "main" else revision
            self.reply(FILES[commit].get(name), commit)
        elif path == "/api/models/owner/model":
            siblings = [{"rfilename": name} for name in FILES[main]]
            self.reply(json.dumps({"id": "owner/model", "sha": main, "siblings": siblings}), main)
        else:
            self.reply(None, main)

    do_HEAD = do_GET


@pytest.fixture
def mirror(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.main, server.moves_after = OLD, "nothing"
        server.environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "SHARDSTORE_CACHE": str(tmp_path / "own"),
        }
        yield server
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(("moves_after", "eos"), [("nothing", "1"), ("owner/model", "2"), ("tokenizer.json", "1")])
def test_all_files_arrive_from_one_commit_and_then_serve_offline(tmp_path, mirror, moves_after, eos):
    """The branch moves to a new commit after the request whose path ends in `moves_after`."""
    mirror.moves_after = moves_after
    assert run_python(PRINT_EOS, env=mirror.environment).strip() == eos
    shutil.rmtree(tmp_path / "own")
    assert run_python(PRINT_EOS, env=mirror.environment | {"HF_HUB_OFFLINE": "1"}).strip() == eos
