"""An S3 server on loopback that answers as late as a distant one: SeaweedFS, behind a relay that delays and counts.

    client --TLS--> relay --> SeaweedFS

The relay passes bytes on unchanged, so signatures stay valid. It delays each request, and doesn't limit the bandwidth.
It speaks TLS because litdata refuses plain HTTP.
"""

import asyncio
import contextlib
import http.client
import multiprocessing
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from corpus import DATA

sys.path.append(str(Path(__file__).parent.parent / "scripts"))
from dummy_keys import use_dummy_keys

HOST, BUCKET = "127.0.0.1", "bench"
REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")
SERVICES = ("master", "volume", "filer", "s3")
READ_SIZE = 1 << 20


def program(name: str) -> str:
    """`weed` or `zstd`: the one on the PATH, or else conda-forge's, which is installed once."""
    if found := shutil.which(name):
        return found
    prefix = DATA / "programs"
    if not (prefix / "bin" / name).exists():
        if not shutil.which("micromamba"):
            sys.exit(f"This benchmark needs `{name}` on the PATH, or `micromamba` to install it.")
        install = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", "seaweedfs", "zstd"]
        subprocess.run(["micromamba", *install], check=True, stdout=subprocess.DEVNULL)
    return str(prefix / "bin" / name)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def make_bucket(port: int) -> bool:
    """Tell whether the server is ready for uploads."""
    import botocore.config
    import botocore.exceptions
    import botocore.session

    config = botocore.config.Config(retries={"total_max_attempts": 1})
    client = botocore.session.Session().create_client("s3", endpoint_url=f"http://{HOST}:{port}", config=config)
    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        return False
    return True


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[dict[str, int]]:
    """Yield its ports, once it has a bucket. It accepts the keys that it finds in the environment."""
    names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names))))
    flags = {"dir": folder, "ip": HOST, "ip.bind": HOST, "s3": "true", "s3.ip.bind": HOST, "s3.port.iceberg": 0}
    flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 256, "volume.max": 64}
    command = [program("weed"), "server", *(f"-{name}={value}" for name, value in (flags | ports).items())]
    log, port, deadline = folder / "log", ports["s3.port"], time.monotonic() + 60
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while not make_bucket(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"SeaweedFS didn't start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.2)
            yield ports
        finally:
            server.kill()
            for name, number in ports.items():  # It puts a socket for each port outside its folder.
                service = name.replace(".port", "").replace(".", "-")
                Path(f"/tmp/seaweedfs-{service}-{number}.sock").unlink(missing_ok=True)


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """One that signs itself, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE", "-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Relay:
    """It runs in a process of its own, and keeps its counts in shared memory."""

    def __init__(self, upstream_port: int, latency: float) -> None:
        self.upstream_port, self.latency = upstream_port, latency
        self.listener = socket.create_server((HOST, 0), backlog=1024)
        self.requests = multiprocessing.RawValue("q")
        self.reply_bytes = multiprocessing.RawValue("q")

    def take_counts(self) -> tuple[int, int]:
        """The requests, and the bytes of their replies with headers, since the last call."""
        counts = self.requests.value, self.reply_bytes.value
        self.requests.value = self.reply_bytes.value = 0
        return counts

    async def _pass_on(self, source: asyncio.StreamReader, target: asyncio.StreamWriter, *, is_reply: bool) -> None:
        with contextlib.suppress(OSError), contextlib.closing(target):
            while data := await source.read(READ_SIZE):
                if is_reply:
                    self.reply_bytes.value += len(data)
                elif REQUEST_LINE.match(data):
                    self.requests.value += 1
                    await asyncio.sleep(self.latency)
                target.write(data)
                await target.drain()

    async def _connect(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        from_server, to_server = await asyncio.open_connection(HOST, self.upstream_port, limit=READ_SIZE)
        await asyncio.gather(
            self._pass_on(from_client, to_server, is_reply=False),
            self._pass_on(from_server, to_client, is_reply=True),
        )

    def serve(self, certificate: Path, key: Path) -> None:
        async def forever() -> None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, key)
            server = await asyncio.start_server(self._connect, sock=self.listener, ssl=tls, backlog=1024)
            await server.serve_forever()

        asyncio.run(forever())


class Bucket(NamedTuple):
    relay: Relay
    ports: dict[str, int]

    def upload(self, folder: Path, piece_megabytes: int) -> None:
        """Put the folder's files under its name.

        SeaweedFS keeps an object in pieces, and reads a whole piece for any range in it. That work falls on the cores
        that the reader uses too. Its S3 port makes pieces of 8 MB, so this goes through its filer, which takes a size.
        """
        for path in folder.rglob("*.*"):
            target = f"/buckets/{BUCKET}/{path.relative_to(folder.parent)}?maxMB={piece_megabytes}"
            for _ in range(5):  # A server that has just started may refuse.
                status, message = self._put(path, target)
                if status == http.HTTPStatus.CREATED:
                    break
                print(f"Uploading {path.name}: {status} {message}", file=sys.stderr)
                time.sleep(2)
            else:
                sys.exit("SeaweedFS takes no uploads.")

    def _put(self, path: Path, target: str) -> tuple[int, str]:
        # It would compress the pieces of anything but an image.
        headers = {"Content-Length": str(path.stat().st_size), "Content-Type": "image/x-raw"}
        connection = http.client.HTTPConnection(HOST, self.ports["filer.port"], blocksize=READ_SIZE)
        with path.open("rb") as file, contextlib.closing(connection):
            connection.request("PUT", target, file, headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode(errors="replace")


@contextlib.contextmanager
def slow_bucket(latency: float) -> Iterator[Bucket]:
    """Start it all, and point every S3 client at the relay."""
    use_dummy_keys()
    with tempfile.TemporaryDirectory() as name, seaweedfs(Path(name)) as ports:
        certificate, key = make_certificate(Path(name))
        relay = Relay(ports["s3.port"], latency)
        process = multiprocessing.get_context("fork").Process(target=relay.serve, args=(certificate, key))
        process.start()
        try:
            os.environ["AWS_ENDPOINT_URL"] = f"https://{HOST}:{relay.listener.getsockname()[1]}"
            os.environ["AWS_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"] = str(certificate)
            yield Bucket(relay, ports)
        finally:
            process.kill()
            process.join()
