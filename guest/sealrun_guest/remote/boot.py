"""The bundle's `__main__`. It keeps to old syntax, so that an old Python can say that it is too old."""

import importlib
import os
import sys
import zipfile

_LIBRARY = "/opt/sealrun/lib"
_ALREADY_STARTED = 75  # As in `protocol`, which can't be imported yet.


def main() -> None:
    if sys.hexversion < 0x030B0000:
        sys.exit("the image has Python " + sys.version.split()[0] + ", and steps need 3.11 or later")
    bundle = sys.path[0]
    folder = os.path.dirname(bundle)
    try:  # However often a start is repeated, one launcher gets past this.
        os.mkdir(os.path.join(folder, "started"))
    except (FileExistsError, FileNotFoundError):
        sys.exit(_ALREADY_STARTED)
    os.umask(0o022)
    if not os.path.exists(os.path.join(_LIBRARY, "__main__.py")):  # The bundle's last member.
        with zipfile.ZipFile(bundle) as archive:
            archive.extractall(_LIBRARY)
    sys.path[0] = _LIBRARY
    launcher = importlib.import_module("sealrun_guest.remote.launcher")
    del sys.path[0]
    launcher.main(folder)


if __name__ == "__main__":
    main()
