"""The `serve` command, which shows stores in a browser and gives them to trainers over HTTP."""

import contextlib
import resource
from typing import Any

from shardstore.cli.flags import command, count


def _serve(arguments: Any) -> None:
    from shardstore.server.server import serve

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # Each rank may have 64 connections, and the usual limit is 1,024.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    names = ("host", "port", "token_file", "allow_hosts", "path_prefix", "tokenizers", "state", "world_size")
    with serve(*arguments.things, **{name: getattr(arguments, name) for name in names}) as server:
        server.wait()


def add_commands(commands: Any) -> None:
    summary = "Show stores in a browser, and let other machines train from them. It only reads. Ctrl-C stops it."
    examples = """
        shardstore serve corpus -t gpt2
        shardstore serve mix.toml --state state.json --world-size 8
        shardstore serve corpus --host 0.0.0.0 --port 7427 --token-file ~/.shardstore-token
        """
    parser = command(commands, "serve", _serve, summary, examples)
    add = parser.add_argument
    add("things", nargs="+", metavar="STORE", help="a store's folder or URL, or a mixture's TOML file")
    repeated = {"action": "append", "default": []}
    add("-t", "--tokenizer", dest="tokenizers", metavar="TOKENIZER", help="compare it with the store's", **repeated)
    add("--state", metavar="FILE", help="show the batches of this loader state, which is saved as JSON")
    add("--world-size", type=count, default=1, metavar="W", help="the ranks that share those batches (default: 1)")
    add("--host", default="127.0.0.1", help="the address to listen on; 0.0.0.0 is all (default: 127.0.0.1)")
    add("--port", type=count, help="(default: 7427, or any free one)")
    add("--token-file", metavar="FILE", help="keep the token here, so that the addresses outlast a restart")
    add("--allow-host", dest="allow_hosts", metavar="NAME", help="also answer to this name, as a proxy's", **repeated)
    add("--path-prefix", default="", metavar="PATH", help="for a proxy that doesn't remove its own from the path")
