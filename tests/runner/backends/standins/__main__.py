"""Run a command whose sealrun servers use a stand-in. The arguments are e2b or daytona, then the command."""

import asyncio
import os
import sys

from tests.runner.backends.standins import STAND_INS, revealing_commands


async def main(name, *command):
    async with STAND_INS[name]().serving() as stand_in:
        environment = {**os.environ, **stand_in.server_variables}
        code = await (await asyncio.create_subprocess_exec(*command, env=environment)).wait()
        left, revealing = len(stand_in.running), revealing_commands(stand_in)
    print(
        f"{name}: {len(stand_in.machines)} machines, {left} left running; {len(stand_in.commands)} commands,"
        f" {len(revealing)} with text, variables or stdin of their own"
    )
    return code or int(bool(left or revealing))


if len(sys.argv) < 3 or sys.argv[1] not in STAND_INS:
    sys.exit(__doc__)
sys.exit(asyncio.run(main(*sys.argv[1:])))
