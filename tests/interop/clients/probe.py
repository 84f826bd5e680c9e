"""probe.py VERB ARGUMENT…: tries one thing that isolation must allow or forbid, or raises."""

import ctypes
import fcntl
import os
import re
import socket
import struct
import sys
import termios
from pathlib import Path

IO_URING_SETUP = 425
RECORD_TYPES = {"A": 1, "TXT": 16, "AAAA": 28}


def ping(address: str) -> None:
    family, protocol, echo = (
        (socket.AF_INET6, socket.IPPROTO_ICMPV6, 128)
        if ":" in address
        else (socket.AF_INET, socket.IPPROTO_ICMP, 8)
    )
    with socket.socket(family, socket.SOCK_DGRAM, protocol) as own:
        own.sendto(struct.pack("!B7x", echo) + b"hello", (address, 0))
        own.recv(100)


def unix(name: str) -> None:
    with socket.socket(socket.AF_UNIX) as own:
        own.connect(re.sub("^@", "\0", name))


def unix_datagram(path: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as own:
        own.sendto(b"hello", path)


def ask(server: str, name: str, kind: str) -> None:
    """Prints a name server's response code, and how many records it gave."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in f"{name}.".split("."))
    query = struct.pack("!3H6x", 1, 0x100, 1) + labels + struct.pack("!2H", RECORD_TYPES[kind], 1)
    with socket.socket(
        socket.AF_INET6 if ":" in server else socket.AF_INET, socket.SOCK_DGRAM
    ) as own:
        # Once connected, it takes an answer only from the address that it asked.
        own.connect((server, 53))
        own.send(query)
        _, flags, _, records = struct.unpack_from("!4H", own.recv(512))
    print({0: "NOERROR", 3: "NXDOMAIN"}[flags & 15], records)


def careful_fetch(host: str, path: str, *networks: str) -> None:
    """Resolves the name, refuses an address outside `networks`, and dials the one it checked."""
    import ssl
    from http.client import HTTPConnection
    from ipaddress import ip_address, ip_network

    addresses = [str(found[4][0]) for found in socket.getaddrinfo(host, 443)]
    for address in addresses:
        if not any(ip_address(address) in ip_network(network) for network in networks):
            sys.exit(f"{host} has the forbidden address {address}")
    connection, dialled = HTTPConnection(host), socket.create_connection((addresses[0], 443))
    connection.sock = ssl.create_default_context().wrap_socket(dialled, server_hostname=host)
    connection.request("GET", path, headers={"Host": host})
    sys.stdout.buffer.write(connection.getresponse().read())


def _parent() -> Path:
    """In a PID namespace, the only process of fetchgate's is the first."""
    return Path(f"/proc/{os.getppid() or 1}")


def parent_environment() -> None:
    sys.stdout.buffer.write((_parent() / "environ").read_bytes())


def parent_memory() -> None:
    """Prints the top of its stack, where the environment is."""
    parent = _parent()
    with open(parent / "mem", "rb") as memory:
        (end,) = re.findall(r"-(\w+) .*\[stack]", (parent / "maps").read_text())
        sys.stdout.buffer.write(os.pread(memory.fileno(), 8192, int(end, 16) - 8192))


def vsock() -> None:
    socket.socket(socket.AF_VSOCK).close()


def io_uring() -> None:
    parameters = ctypes.create_string_buffer(120)
    if ctypes.CDLL(None, use_errno=True).syscall(IO_URING_SETUP, 1, parameters) < 0:
        raise OSError(ctypes.get_errno(), "io_uring_setup")


def typing() -> None:
    fcntl.ioctl(sys.stdin, termios.TIOCSTI, b"x")


def interrupted(*command: str) -> None:
    """Waits for Ctrl-C, runs the command, and fails if a second SIGINT has come meanwhile."""
    import signal
    import subprocess

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("in the", "foreground" if os.tcgetpgrp(0) == os.getpgrp() else "background", flush=True)
    signal.sigwait([signal.SIGINT])
    subprocess.run(command, check=True)
    sys.exit(signal.SIGINT in signal.sigpending())


def own_server(address: str, port: str = "0") -> None:
    """Prints what a server of its own answers, to a client that heeds the proxy variables."""
    from http.server import HTTPServer, SimpleHTTPRequestHandler
    from threading import Thread
    from urllib.request import urlopen

    Path("index.html").write_text("my own page")
    server = HTTPServer(("", 0), SimpleHTTPRequestHandler, bind_and_activate=False)
    server.socket = socket.create_server(
        ("::", int(port)), family=socket.AF_INET6, dualstack_ipv6=True
    )
    Thread(target=server.serve_forever, daemon=True).start()
    print(urlopen(f"http://{address}:{server.socket.getsockname()[1]}").read().decode())


def full_screen(*command: str) -> None:
    """Runs the command with the terminal in raw mode, which lasts until a key is pressed."""
    import subprocess
    import tty

    before = tty.setraw(0)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    os.write(2, b"press a key")
    os.read(0, 1)
    os.write(2, b"leaving")
    termios.tcsetattr(0, termios.TCSADRAIN, before)
    os.read(0, 1)


def workers(method: str) -> None:
    """A manager and a fork server both listen on Unix sockets."""
    import multiprocessing

    context = multiprocessing.get_context(method)
    with context.Manager() as manager, context.Pool(1) as pool:
        print(manager.list(pool.map(abs, [-1, -2])))


def move() -> None:
    """Unlike `mv`, this does not fall back to a copy."""
    for folder in "abc":
        os.mkdir(folder)
    Path("a/file").write_text("moved")
    os.rename("a/file", "b/file")
    os.link("b/file", "c/file")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
