"""Runs in a stand-in's machine, and starts each command that it is sent, as a provider's daemon does."""

import json
import os
import socket
import subprocess
import sys
import threading


def run(order, stdout, stderr, status):
    try:
        process = subprocess.Popen(
            order["argv"],
            env={**os.environ, **order["env"]},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    except OSError as error:
        os.write(stderr, str(error).encode())
        process = None
    os.close(stdout)
    os.close(stderr)
    os.write(status, str(process.wait() if process else 127).encode())
    os.close(status)


control = socket.socket(fileno=int(sys.argv[1]))
while (message := socket.recv_fds(control, 1 << 17, 3))[0]:
    threading.Thread(target=run, args=(json.loads(message[0]), *message[1]), daemon=True).start()
