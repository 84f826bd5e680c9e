"""userdb.py NAME: tells systemd's NSS module, over Varlink, that this user has that name."""

import json
import os
import socket
import sys

SERVICE = "test.accounts"
record = {"userName": sys.argv[1], "uid": os.getuid(), "gid": os.getgid(), "service": SERVICE}
with socket.socket(socket.AF_UNIX) as listener:
    listener.bind(f"/run/systemd/userdb/{SERVICE}")
    listener.listen()
    print("listening", flush=True)
    while True:
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(json.dumps({"parameters": {"record": record}}).encode() + b"\0")
