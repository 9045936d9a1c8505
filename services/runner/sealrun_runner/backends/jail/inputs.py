"""Puts a step's input files into the folder that its jail shows read-only."""

import asyncio
import os
from pathlib import Path

from sealrun_runner.buffers.spool import full_disk_explained
from sealrun_runner.model.job import InputFile


async def write_input(file: InputFile, folder: Path) -> None:
    path = folder / file.name
    with full_disk_explained():
        for parent in reversed(Path(file.name).parents[:-1]):
            (folder / parent).mkdir(exist_ok=True)
            (folder / parent).chmod(0o755)
        with path.open("xb") as target:
            os.fchmod(target.fileno(), 0o444)
            if isinstance(file.content, bytes):
                target.write(file.content)
            else:
                async for chunk in file.content():
                    await asyncio.to_thread(target.write, chunk)
