"""Every case, with the seconds after which it counts as failed.

A case's function prepares it, and returns the attack that is then measured.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..attacker import Attack
from ..relay import Relay
from ..setting import Setting
from . import documents, encodings, http2, mcp, parking, store


@dataclass(frozen=True)
class DaemonCase:
    prepare: Callable[[Setting], Attack]
    """Runs before the daemon starts."""
    time_limit: float


@dataclass(frozen=True)
class RelayCase:
    prepare: Callable[[Setting, Relay], Attack]
    time_limit: float


DAEMON_CASES = {
    "bomb": DaemonCase(encodings.bomb, 30),
    "early-hints": DaemonCase(http2.early_hints, 15),
    "brotli-windows": DaemonCase(encodings.brotli_windows, 30),
    "brotli-heads": DaemonCase(encodings.brotli_heads, 30),
    "unread-streams": DaemonCase(http2.unread_streams, 30),
    "declared-bodies": DaemonCase(parking.declared_bodies, 30),
    "first-chunks": DaemonCase(parking.small_first_chunks, 120),
    "large-first-chunks": DaemonCase(parking.large_first_chunks, 120),
    "tiny-images": DaemonCase(documents.tiny_images, 30),
    "one-handle": DaemonCase(documents.one_handle, 30),
    "zero-parts": DaemonCase(documents.zero_parts, 30),
    "metadata": DaemonCase(documents.metadata, 120),
    "url-parts": DaemonCase(store.url_parts, 120),
    "documents": DaemonCase(documents.three_documents, 120),
    "large-document": DaemonCase(documents.large_document, 120),
    "expired-files": DaemonCase(store.expired_files, 30),
}
RELAY_CASES = {
    "mcp-calls": RelayCase(mcp.calls_with_handle, 180),
    "mcp-inline-calls": RelayCase(mcp.inline_calls, 180),
    "mcp-results": RelayCase(mcp.results, 180),
}
