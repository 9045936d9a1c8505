"""Hands the builder a listener in the jail's own network, for its proxy, and becomes the command."""

import os
import socket
import sys

if __name__ == "__main__":
    channel_fd, port, *command = sys.argv[1:]
    with (
        socket.socket(fileno=int(channel_fd)) as channel,
        socket.create_server(("127.0.0.1", int(port)), backlog=256) as listener,
    ):
        socket.send_fds(channel, [b"."], [listener.fileno()])
    os.execvp(command[0], command)
