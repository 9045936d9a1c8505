"""Loopback servers that speak each provider's wire protocol, and run its commands in the local jail."""

import re

from tests.runner.backends.standins.daytona import DaytonaStandIn
from tests.runner.backends.standins.e2b import E2BStandIn

STAND_INS = {"e2b": E2BStandIn, "daytona": DaytonaStandIn}
_LAUNCH = re.compile(r"(/bin/bash -l -c exec )?env LANG=C.UTF-8 python3 /step/post/[0-9a-f]{24}/guest.zip")


def revealing_commands(stand_in):
    """Those that could hold a secret: all but the one fixed command, with no variable or stdin."""
    return [
        command
        for command in stand_in.commands
        if command["env"] or command["stdin"] or not _LAUNCH.fullmatch(" ".join(command["argv"]))
    ]
