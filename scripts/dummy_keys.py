"""For the scripts and the benchmarks that start an S3 server on loopback."""

import os


def use_dummy_keys() -> None:
    """For this process and its children. No S3 client then looks for the user's own keys, settings or proxies."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        FSSPEC_CONFIG_DIR=os.devnull,
    )
