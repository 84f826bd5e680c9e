"""Origins whose few compressed bytes cost much time or memory to decode."""

import gzip
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import brotli

from proxybench.rig import MIB

from .. import client
from ..attacker import Attack
from ..origin import Origin, always, chunk, head, read_request
from ..outcome import PROMPTLY, Outcome
from ..setting import BOMB_TIMEOUT, BROTLI_TIMEOUT, Setting

EMPTY_DEFLATE_STREAM = b"\x03\x00"
WINDOW_BITS = 24
BROTLI_HEAD = head("Content-Encoding: br", "Transfer-Encoding: chunked")


def bomb(setting: Setting) -> Attack:
    """It decodes to nothing, so no size limit stops it. A smaller one might finish in time."""
    body = gzip.compress(EMPTY_DEFLATE_STREAM * (5 * MIB)) * 10
    Origin.BOMB.serve(setting.rig, always(body, "Content-Encoding: deflate, gzip"))

    def attack(outcome: Outcome) -> None:
        outcome.expect_by_deadline([client.get(setting, Origin.BOMB)], ["timeout"], BOMB_TIMEOUT)

    return attack


def brotli_windows(setting: Setting) -> Attack:
    """Each body writes to all of the largest window that `br` allows, and then stalls."""
    compressor = brotli.Compressor(quality=5, lgwin=WINDOW_BITS)
    unfinished = compressor.process(bytes(2**WINDOW_BITS + MIB)) + compressor.flush()
    count = setting.scaled(32)

    def stall(connection: ssl.SSLSocket) -> None:
        read_request(connection)
        connection.sendall(BROTLI_HEAD + chunk(unfinished))
        connection.recv(1)

    Origin.BROTLI_WINDOWS.serve(setting.rig, stall)

    def attack(outcome: Outcome) -> None:
        with ThreadPoolExecutor(count) as pool:
            gets = [pool.submit(client.get, setting, Origin.BROTLI_WINDOWS) for _ in range(count)]
        allowed = ["timeout", "overloaded", client.BROKEN_OFF]
        outcome.expect_by_deadline([get.result() for get in gets], allowed, BROTLI_TIMEOUT)

    return attack


def brotli_heads(setting: Setting) -> Attack:
    """One origin tries to take every decoder. Fewer heads could not, so this is never scaled."""
    count = 64
    all_sent = threading.Event()
    sent_to: list[ssl.SSLSocket] = []

    def stall(connection: ssl.SSLSocket) -> None:
        read_request(connection)
        connection.sendall(BROTLI_HEAD)
        sent_to.append(connection)
        if len(sent_to) >= count:
            all_sent.set()
        connection.recv(1)

    Origin.BROTLI_HEADS.serve(setting.rig, stall)

    def attack(outcome: Outcome) -> None:
        with ThreadPoolExecutor(count) as pool:
            gets = [pool.submit(client.get, setting, Origin.BROTLI_HEADS) for _ in range(count)]
            # A daemon that makes some of them wait never asks the origin for all.
            all_sent.wait(2)
            # Lets the daemon read the last heads.
            time.sleep(0.3)
            other = client.download(setting, "/brotli")
            had_to_wait = any(get.done() for get in gets) and not setting.together
        outcome.expect_by_deadline([get.result() for get in gets], ["timeout"], BROTLI_TIMEOUT)
        outcome.expect_soon(other, ["200"], PROMPTLY, "other br download")
        outcome.require(not had_to_wait, "the other br download ended only after a stalled one")

    return attack
