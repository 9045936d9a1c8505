"""The process that holds a context's variables, and runs one job after another."""

import contextlib
import os
import socket
from dataclasses import dataclass

from sealrun_guest.jail.stateful import orders
from sealrun_runner.backends.jail.stateful.keeper import Child, Keeper
from sealrun_runner.backends.jail.stateful.pipes import BackgroundPipe


@dataclass(eq=False, slots=True)
class Interpreter:
    child: Child
    channel: socket.socket
    stdout: BackgroundPipe
    stderr: BackgroundPipe
    is_running_a_job: bool = False

    @classmethod
    async def start(cls, keeper: Keeper, order: orders.Interpret) -> "Interpreter":
        """`close` must follow."""
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_failure:
            pipes = []
            writing_ends = []
            for _ in ("stdout", "stderr"):
                reading, writing = keeper.pipe()
                theirs.callback(os.close, writing)
                on_failure.callback(os.close, reading)
                pipes.append(BackgroundPipe(keeper, reading))
                writing_ends.append(writing)
            child, channel = await keeper.spawn(order, stdout=writing_ends[0], stderr=writing_ends[1])
            on_failure.pop_all()
        return cls(child, channel, pipes[0], pipes[1])

    def close(self) -> None:
        self.channel.close()
        self.stdout.close()
        self.stderr.close()
