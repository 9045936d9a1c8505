"""Where things are in a sandbox."""

WORK = "/work"  # The working folder.
HOME = "/home/step"
USER_HOME = "/home/user"  # In a stateful session, a second name for HOME.
ADDED = "/opt/sealrun/added"  # The packages that a session's steps brought; read-only.
OUT = "/step/out"  # $STEP_OUT.
INPUTS = "/step/in"  # Input files; read-only.
PRIVATE = "/step/run"  # A small tmpfs for the guest's own files, which must never reach a disk.
RESULT_FILE = "result.json"  # In OUT. It wins over any other result.
