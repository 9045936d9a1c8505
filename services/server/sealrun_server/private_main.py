"""The entry point of a private server. Its argument is the descriptor of the lock that says it lives."""

import os
import sys

from sealrun_server.lifetime import run_server
from sealrun_server.main import startup_errors_explained
from sealrun_server.reader import SettingsReader

if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    with startup_errors_explained():
        run_server(SettingsReader({}), is_private=True)
