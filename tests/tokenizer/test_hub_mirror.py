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
        if "/resolve/" in path:
            revision, name = path.split("/")[-2:]
            commit = main if revision == "main" else revision
            self.reply(FILES[commit].get(name), commit)
        elif path == "/api/models/owner/model":
            self.server.main = self.server.next_main
            siblings = [{"rfilename": name} for name in FILES[main]]
            self.reply(json.dumps({"id": "owner/model", "sha": main, "siblings": siblings}), main)
        else:
            self.reply(None, main)

    do_HEAD = do_GET


@pytest.fixture
def mirror(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.main = server.next_main = OLD
        server.environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "SHARDSTORE_CACHE": str(tmp_path / "own"),
        }
        yield server
        server.shutdown()


def test_a_tokenizer_arrives_in_an_empty_cache_and_then_serves_offline(tmp_path, mirror):
    assert run_python(PRINT_EOS, env=mirror.environment) == "1\n"
    shutil.rmtree(tmp_path / "own")
    assert run_python(PRINT_EOS, env=mirror.environment | {"HF_HUB_OFFLINE": "1"}) == "1\n"


def test_all_files_are_of_one_commit_though_the_branch_moves(mirror):
    mirror.next_main = NEW
    assert run_python(PRINT_EOS, env=mirror.environment) == "1\n"
