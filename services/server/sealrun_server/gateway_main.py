"""The entry point of the gateway that `GatewayChild` starts."""

import sys

from sealrun_server.gateway_child import GatewayLaunch
from sealrun_server.gateway_lifetime import run_gateway
from sealrun_server.main import startup_errors_explained
from sealrun_server.reader import SettingsReader

if __name__ == "__main__":
    launch = GatewayLaunch.from_line(sys.stdin.readline())
    with startup_errors_explained():
        run_gateway(SettingsReader(launch.overrides), launch)
