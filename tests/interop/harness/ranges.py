"""A route that serves a file as a CDN does: whole, or one range of it (RFC 9110, section 14)."""

import hashlib
import re

from .origin import Exchange


class RangedFile:
    def __init__(self, content: bytes, media_type: str = "application/octet-stream"):
        self.content, self.media_type = content, media_type
        self.sha256 = hashlib.sha256(content).hexdigest()
        self.headers = {"Accept-Ranges": "bytes", "ETag": f'"{self.sha256}"'}

    def __call__(self, exchange: Exchange) -> None:
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", exchange.headers.get("Range", ""))
        if not asked or exchange.headers["If-Range"] not in (None, self.headers["ETag"]):
            return exchange.reply(self.content, self.media_type, headers=self.headers)
        size = len(self.content)
        if asked[1]:
            first, last = int(asked[1]), min(int(asked[2] or size), size - 1)
        else:
            first, last = max(size - int(asked[2]), 0), size - 1
        if first > last:
            return exchange.reply(b"", "text/plain", 416, {"Content-Range": f"bytes */{size}"})
        headers = self.headers | {"Content-Range": f"bytes {first}-{last}/{size}"}
        exchange.reply(self.content[first : last + 1], self.media_type, 206, headers)
