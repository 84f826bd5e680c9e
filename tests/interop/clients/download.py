"""download.py LIBRARY URL: streams the file to stdout, or exits with the refusal's code."""

import sys
from urllib.parse import urlsplit

write = sys.stdout.buffer.write
BLOCK = 16384


def with_httpx(url: str) -> None:
    import httpx

    with httpx.stream("GET", url, timeout=None) as response:
        if response.is_error:
            sys.exit(response.headers["Fetchgate-Error"])
        for block in response.iter_bytes():
            write(block)


def with_requests(url: str) -> None:
    import requests

    with requests.get(url, stream=True) as response:
        if not response.ok:
            sys.exit(response.headers["Fetchgate-Error"])
        for block in response.iter_content(BLOCK):
            write(block)


def with_urllib(url: str) -> None:
    from urllib.request import urlopen

    # An HTTPError prints the reason phrase, which holds the code.
    with urlopen(url) as response:
        while block := response.read(BLOCK):
            write(block)


def with_urllib3(url: str) -> None:
    import urllib3

    write(urllib3.request("GET", url).data)


def with_aiohttp(url: str, trust_env: bool = True) -> None:
    import asyncio

    import aiohttp

    async def download() -> None:
        session = aiohttp.ClientSession(trust_env=trust_env, raise_for_status=True)
        async with session, session.get(url) as response:
            async for block in response.content.iter_any():
                write(block)

    asyncio.run(download())


def with_boto3(url: str) -> None:
    import boto3
    from botocore.exceptions import ClientError

    parts = urlsplit(url)
    bucket, key = parts.path[1:].split("/", 1)
    s3 = boto3.client(
        "s3",
        endpoint_url=f"{parts.scheme}://{parts.netloc}",
        region_name="us-east-1",
        aws_access_key_id="test",
        aws_secret_access_key="test",
    )
    try:
        body = s3.get_object(Bucket=bucket, Key=key)["Body"]
    except ClientError as error:
        sys.exit(error.response["ResponseMetadata"]["HTTPHeaders"]["fetchgate-error"])
    for block in body.iter_chunks(BLOCK):
        write(block)


def with_pyarrow(url: str) -> None:
    from pyarrow.fs import S3FileSystem

    parts = urlsplit(url)
    s3 = S3FileSystem(endpoint_override=parts.netloc, region="us-east-1", anonymous=True)
    write(s3.open_input_stream(parts.path[1:]).read())


def with_aiohttp_defaults(url: str) -> None:
    with_aiohttp(url, trust_env=False)


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"](sys.argv[2])
