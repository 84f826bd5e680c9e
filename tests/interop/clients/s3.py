"""s3.py ACTION BUCKET KEY: reads from AWS_ENDPOINT into the file `object`, and prints JSON."""

import json
import os
import sys
from pathlib import Path

import boto3
from botocore.exceptions import ClientError

s3 = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT"])


def download(bucket: str, key: str) -> dict[str, object]:
    """Above 8 MiB this asks for parallel ranges, and trusts that each answer is its range."""
    s3.download_file(bucket, key, "object")
    return {"size": Path("object").stat().st_size}


def get(bucket: str, key: str, **options: str) -> dict[str, object]:
    answer = s3.get_object(Bucket=bucket, Key=key, **options)
    Path("object").write_bytes(answer["Body"].read())
    return {name: answer[name] for name in ("ContentRange", "ContentEncoding") if name in answer}


def get_range(bucket: str, key: str) -> dict[str, object]:
    return get(bucket, key, Range="bytes=1000-1999")


def look_for(bucket: str, key: str) -> dict[str, object]:
    try:
        return get(bucket, key)
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return {"raised": type(error).__name__, "status": status}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
