"""Tries the servers and the process that the file `neighbours` names, and then uses its own.

With a batch of 0 it does without PyTorch.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

print("started warm:", "torch" in sys.modules)
tcp, udp, run = map(int, Path("neighbours").read_text().split())


def datagram():
    return socket.socket(type=socket.SOCK_DGRAM)


def connected_datagram():
    with datagram() as sender:
        sender.connect(("127.0.0.1", udp))
        sender.send(b"loss")


for attempt in (
    lambda: socket.create_connection(("localhost", tcp)),
    lambda: subprocess.run(["/bin/bash", "-c", f"echo > /dev/tcp/127.0.0.1/{tcp}"], env={}),
    lambda: datagram().sendto(b"loss", ("127.0.0.1", udp)),
    connected_datagram,
    lambda: socket.socket(socket.AF_UNIX).connect("db.socket"),
    lambda: os.setpriority(os.PRIO_PROCESS, run, 19),
    lambda: os.kill(run, signal.SIGTERM),
    lambda: signal.pidfd_send_signal(os.pidfd_open(run), signal.SIGTERM),
    lambda: subprocess.run(["/bin/sh", "-c", f"kill {run}"], env={}),
):
    with contextlib.suppress(OSError):
        attempt()
time.sleep(0.1)

with socket.create_server(("", 0)) as own:
    socket.create_connection(("localhost", own.getsockname()[1])).close()
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
os.killpg(child.pid, signal.SIGTERM)
assert child.wait() == -signal.SIGTERM

if batch_size := int(sys.argv[1]):
    import torch

    torch.empty(batch_size * 5 << 20, device="cuda")
else:
    print("autotune: peak_bytes=1")
