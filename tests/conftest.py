import os

# Or else, on a host with an older Node, every tenant of every test would fetch one for its first npm package.
os.environ.setdefault("SEALRUN_NODE_VERSION", "host")

pytest_plugins = ["tests.support.database", "tests.support.server"]
