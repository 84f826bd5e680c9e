"""boto3, and a real S3 server."""

import gzip
import json
import random

from harness.bucket import NAME, Bucket

from .job import Job, Result, Shell, sha256


def jobs(bucket: Bucket) -> dict[str, Job]:
    large = random.Random("s3").randbytes(30_000_000)
    packed = gzip.compress(b"a line of a log\n" * 10_000)
    bucket.s3.put_object(Bucket=NAME, Key="large.bin", Body=large)
    bucket.s3.put_object(Bucket=NAME, Key="log.txt", Body=packed, ContentEncoding="gzip")
    variables = bucket.variables | {"AWS_EC2_METADATA_DISABLED": "true"}

    def job(action: str, key: str, content: bytes | None, **answer: object) -> Job:
        def run(shell: Shell) -> Result:
            said = json.loads(shell.script("s3.py", action, NAME, key, **variables))
            is_saved = (shell.home / "object").exists()
            return {**said, "saved": shell.sha256("object") if is_saved else None}

        return Job(run, answer | {"saved": sha256(content) if content else None})

    part, place = large[1000:2000], f"bytes 1000-1999/{len(large)}"
    return {
        "s3-download": job("download", "large.bin", large, size=len(large)),
        "s3-range": job("get_range", "large.bin", part, ContentRange=place),
        "s3-missing": job("look_for", "missing.bin", None, raised="NoSuchKey", status=404),
        "s3-gzip": job("get", "log.txt", packed, ContentEncoding="gzip"),
    }
