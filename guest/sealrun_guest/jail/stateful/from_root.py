"""Runs a command of a Debian root that came after the jail had started, and so lies below another path.

Usage: python -I -S from_root.py ROOT PATH ARGUMENTS...

The command gets the root's own loader and libraries. This is run as a script, so it imports nothing of ours.
"""

import glob
import os
import signal
import sys

_MAX_LINKS = 40
# Debian reaches these libraries through absolute paths, which would lead out of the root.
_LIBRARY_FOLDERS = ("", "/blas", "/lapack", "/pulseaudio")
# The variables by which programs find the parts that they don't link to.
_SEARCH_PATHS = {
    "MAGICK_CODER_MODULE_PATH": "/usr/lib/*-linux-gnu/ImageMagick-*/modules-*/coders",
    "MAGICK_CODER_FILTER_PATH": "/usr/lib/*-linux-gnu/ImageMagick-*/modules-*/filters",
    "MAGICK_CONFIGURE_PATH": "/etc/ImageMagick-*",
}


def _resolved(root: str, path: str) -> str:
    """Follow a command's links, such as Debian's alternatives, as if `root` were `/`."""
    for _ in range(_MAX_LINKS):
        if not os.path.islink(root + path):
            break
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(root + path)))
    return root + path


def main(root: str, path: str, *arguments: str) -> None:
    name = os.path.basename(path)
    program = _resolved(root, path)
    with open(program, "rb") as file:
        if file.read(4) != b"\x7fELF":
            sys.exit(f"{name} can't be added to a running session. Open one with a sandbox that has it.")
    (loader, *_) = glob.glob(f"{root}/usr/lib/*-linux-gnu/ld-linux-*")
    libraries = ":".join(os.path.dirname(loader) + folder for folder in _LIBRARY_FOLDERS)
    for variable, pattern in _SEARCH_PATHS.items():
        if folders := glob.glob(root + pattern):
            os.environ.setdefault(variable, ":".join(folders))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(loader, [loader, "--library-path", libraries, "--argv0", name, program, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
