"""unmounted.py WAY PATH…: tries to rename each path, from a mount namespace without our mounts.

It prints "left", or the error on the way there. Then it prints each path that it could rename.
"""

import ctypes
import errno
import os
import platform
import signal
import struct
import sys
from contextlib import suppress

NEW_MOUNTS, NEW_USERS, EMPTY_MOUNTS, CLONE_EMPTY_MOUNTS = 0x2_0000, 0x1000_0000, 0x10_0000, 1 << 37
OPEN_TREE, FSOPEN, FSCONFIG, FSMOUNT, CLONE3, OPEN_TREE_ATTR = 428, 430, 431, 432, 435, 467
PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}[platform.machine()]
HERE, DETACH, AS_NAMESPACE, CREATE = -100, 2, 2, 6
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result


def pivot() -> None:
    """As bubblewrap does. Then it tries to take away the new root too, and what is beneath that."""
    checked(libc.mount(b"tmpfs", b"/tmp", b"tmpfs", 0, None))
    os.chdir("/tmp")
    checked(libc.syscall(PIVOT_ROOT, b".", b"."))
    checked(libc.umount2(b".", DETACH))
    for path in b"/", b"/..":
        libc.umount2(path, DETACH)


def join(namespace: int) -> None:
    checked(libc.setns(checked(namespace), NEW_MOUNTS))


def fsmount() -> None:
    context = checked(libc.syscall(FSOPEN, b"tmpfs", 0))
    checked(libc.syscall(FSCONFIG, context, CREATE, None, None, 0))
    join(libc.syscall(FSMOUNT, context, AS_NAMESPACE, 0))


def clone3() -> None:
    arguments = struct.pack("Q24xQ24x", CLONE_EMPTY_MOUNTS, signal.SIGCHLD)
    if checked(libc.syscall(CLONE3, arguments, len(arguments))):
        os.wait()
        sys.exit()


WAYS = {
    "pivot_root": pivot,
    "unshare": lambda: checked(libc.unshare(EMPTY_MOUNTS)),
    "clone3": clone3,
    "open_tree": lambda: join(libc.syscall(OPEN_TREE, HERE, b"/usr/bin", AS_NAMESPACE)),
    "open_tree_attr": lambda: join(
        libc.syscall(OPEN_TREE_ATTR, HERE, b"/usr/bin", AS_NAMESPACE, None, 0)
    ),
    "fsmount": fsmount,
}

# A descriptor still leads to the files, from any namespace.
home = os.open(".", os.O_PATH)
checked(libc.unshare(NEW_USERS | NEW_MOUNTS))
try:
    WAYS[sys.argv[1]]()
    print("left")
except OSError as error:
    print(errno.errorcode[error.errno or 0])
os.fchdir(home)
for name in sys.argv[2:]:
    with suppress(OSError):
        os.rename(name, f"{name}~")
        print(name)
        os.rename(f"{name}~", name)
