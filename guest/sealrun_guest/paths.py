"""Where things are in a sandbox."""

WORK = "/work"  # The working folder.
HOME = "/home/step"
OUT = "/step/out"  # $STEP_OUT.
INPUTS = "/step/in"  # Input files; read-only.
PRIVATE = "/step/run"  # A small tmpfs for the guest's own files, which must never reach a disk.
RESULT_FILE = "result.json"  # In OUT. It wins over any other result.
