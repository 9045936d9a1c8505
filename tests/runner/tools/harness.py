"""A tenant of the tools' server, as its users reach it."""

import os
import subprocess
from dataclasses import dataclass

from sealrun import Client
from tests.support.server import COMMAND, Caller


def schema(name="tool", description="Does a thing.", required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


@dataclass
class User:
    address: str
    raw: Caller
    client: Client

    def token(self, *scopes, **lists):
        names = {key: {"names": value} for key, value in lists.items()}
        return self.raw.call("CreateToken", scopes=scopes, **names).secret

    def limited(self, *scopes, **lists):
        return Client(self.address, token=self.token(*scopes, **lists))

    @property
    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SEALRUN_")}
        return inherited | {"SEALRUN_ADDRESS": self.address, "SEALRUN_TOKEN": self.raw.token}

    def command(self, *arguments, code=0):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)], env=self.environment, capture_output=True, text=True, timeout=170
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done
