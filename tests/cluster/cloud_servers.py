"""An S3 server and a Cloud Storage emulator on loopback, and an environment whose clients know only them."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import fsspec.config
import pytest

from causal_ate.runtime import storage
from cloud_builds import MLM, REPOSITORY
from tiny_models import save_slower_mlm

S3_BUCKET = "s3://corpora"
GCS_BUCKET = "gs://corpora"
_KEYS = {"accessKey": "test-key", "secretKey": "test-secret"}


@contextmanager
def object_stores(folder: Path, *, s3: bool):
    """Start the servers for this process and its children, each with one bucket. A model is put in one."""
    gcs_port, s3_port, *other_ports = _free_ports(9)
    environment = {
        "HOME": str(folder),  # no one's stored keys or tokens
        "HF_ASSETS_CACHE": str(folder / "assets"),
        "HF_HUB_OFFLINE": "1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
        "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{gcs_port}",
        "FSSPEC_GS_TOKEN": "anon",
        # Even with no token, gcsfs's telemetry can probe the metadata address.
        "GCSFS_NO_TELEMETRY": "1",
        "NO_GCE_CHECK": "true",
        "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
    }
    with pytest.MonkeyPatch.context() as patch, ExitStack() as servers:
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith(("AWS_", "GOOGLE_", "GCE_", "FSSPEC_")):
                patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        servers.enter_context(_gcs(folder, gcs_port))
        patch.setattr("causal_ate.networks.folders.HF_ASSETS_CACHE", environment["HF_ASSETS_CACHE"])
        for path in Path(save_slower_mlm(folder / "mlm")).iterdir():
            storage.write_bytes(f"{MLM}/{path.name}", path.read_bytes())
        if s3:
            servers.enter_context(_s3(folder, s3_port, other_ports))
        yield


@contextmanager
def _gcs(folder, port):
    address = f"127.0.0.1:{port}"
    flags = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory", "-log-level=error"]

    def make_bucket():
        body = json.dumps({"name": GCS_BUCKET.removeprefix("gs://")}).encode()
        urllib.request.urlopen(f"http://{address}/storage/v1/b", body, timeout=5).close()

    addresses = [f"-public-host={address}", f"-external-url=http://{address}"]
    with _server("fake-gcs-server", flags + addresses, folder, port, make_bucket):
        yield


@contextmanager
def _s3(folder, port, other_ports):
    identity = {"name": "tester", "credentials": [_KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    flags = [
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
        "-volume.minFreeSpace=100MiB",
        "-s3",
        f"-s3.config={folder / 's3.json'}",
        f"-s3.port={port}",
        "-s3.port.iceberg=0",
        f"-s3.localSocket={folder / 's3.sock'}",
        f"-filer.localSocket={folder / 'filer.sock'}",
        *(f"-{name}={number}" for name, number in zip([*parts, "s3.port.grpc"], other_ports, strict=True)),
    ]

    def make_bucket():
        if not storage.exists(S3_BUCKET):
            storage.filesystem(S3_BUCKET).mkdir(S3_BUCKET)
        storage.write_bytes(f"{S3_BUCKET}/ready", b"the volume server takes writes")

    with _server("weed", flags, folder, port, make_bucket):
        yield


@contextmanager
def _server(name, flags, folder, port, prepare):
    program = shutil.which(name) or shutil.which(name, path=REPOSITORY / "build/servers/bin")
    if not program:
        pytest.fail(f"{name} is neither on PATH nor in build/servers/bin. Run .ci/install-servers.")
    log = folder / f"{name}.log"
    with log.open("wb") as stream:
        process = subprocess.Popen([program, *flags], cwd=folder, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + 90
        while True:
            try:
                socket.create_connection(("127.0.0.1", port), timeout=5).close()
                prepare()
                break
            except OSError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{name} did not start ({error}):\n{log.read_text()[-3000:]}")
                time.sleep(0.2)
        yield
    finally:
        process.kill()
        process.wait()


def _free_ports(count):
    """Return free ports below Flink's, and below those that the system hands out while a server starts."""
    free = []
    for port in random.sample(range(10_000, 20_000), 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            free.append(port)
    return free[:count]
