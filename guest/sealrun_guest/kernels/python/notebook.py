"""IPython's shell, with its displays, errors and commands connected to the step."""

# Much of IPython has no annotations.
# mypy: allow-untyped-calls

import importlib
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.profiledir import ProfileDir
from IPython.display import display
from traitlets.config import Config

from ... import paths
from ...python import libraries
from ...python.representations import represent
from ...python.spawning import AfterImport
from .reports import Reports, flush_output

_INLINE_BACKEND = "module://matplotlib_inline.backend_inline"


class _ResultHook(DisplayHook):
    """Shows the last expression."""

    shell: "Notebook"

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Mapping[str, Any], md_dict: object = None) -> None:
        self.shell.reports.display(format_dict, is_result=True)

    def log_output(self, format_dict: object) -> None:
        """IPython would keep every format of every result for as long as the session lasts."""


class _Publisher(DisplayPublisher):
    """Shows what `display` is given. An update is a further display."""

    shell: "Notebook"

    def publish(self, data: Mapping[str, Any], *arguments: object, **options: object) -> None:
        self.shell.reports.display(data)

    def clear_output(self, wait: bool = False) -> None:
        """What was shown has already gone to the runner."""


class Notebook(InteractiveShell):
    reports: Reports
    # IPython prints some errors and goes on, such as one in a magic or a formatter. They fail the step.
    shown_error: BaseException | None = None

    def init_ipython_dir(self, ipython_dir: object) -> None:
        """The shell is made in the zygote, which can write nowhere."""

    def init_profile_dir(self, profile_dir: object) -> None:
        self.profile_dir = ProfileDir()

    @property  # type: ignore[misc]
    def db(self) -> Any:
        """The store behind `%cd` and `%bookmark`, whose folder is made on first use."""
        assert self.profile_dir is not None
        if not self.profile_dir.location:
            self.profile_dir.location = f"{paths.HOME}/.ipython/profile_default"
        return super().db

    def enable_gui(self, gui: object = None) -> None:
        """`%matplotlib` calls this. There is no screen, and so no event loop to run for one."""

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def showtraceback(self, exc_tuple: Any = None, *arguments: object, **options: object) -> None:
        self.shown_error = self.shown_error or (exc_tuple or sys.exc_info())[1]

    def showsyntaxerror(self, *arguments: object, **options: object) -> None:
        self.showtraceback()

    def show_usage_error(self, exc: UsageError) -> None:
        self.shown_error = self.shown_error or exc

    def system(self, cmd: str) -> None:
        """`!command`. It writes to the step's own stdout and stderr, with no terminal in between."""
        command = self.var_expand(cmd, depth=1)
        flush_output()
        code = self.user_ns["_exit_code"] = subprocess.call(["bash", "-c", command])
        importlib.invalidate_caches()  # It may have installed a package.
        if code:
            self.reports.warn("COMMAND_FAILED", f"A shell command exited with code {code}.")


def _system(command: str) -> int:
    """`os.system`, but for ignoring SIGINT while the command runs, which would cost the session its state."""
    flush_output()
    code = subprocess.call(command, shell=True)
    return -code if code < 0 else code << 8


def _use_inline_backend(matplotlib: Any) -> None:
    # MPLBACKEND would also reach the programs that a step starts, which have no such backend.
    matplotlib.rcParams["backend"] = _INLINE_BACKEND


def _adapt_plotly(module: Any) -> None:
    """Its own way needs a notebook's front end."""

    def show(figure: object, *arguments: object, **options: object) -> None:
        display(represent(figure), raw=True)

    module.BaseFigure.show = module.BaseFigure._ipython_display_ = show


def create() -> Notebook:
    config = Config()
    config.HistoryManager.enabled = False
    config.HistoryManager.hist_file = ":memory:"
    config.InteractiveShell.colors = "nocolor"
    notebook: Notebook = Notebook.instance(
        config=config, displayhook_class=_ResultHook, display_pub_class=_Publisher
    )
    notebook.builtin_trap.activate()
    os.system = _system  # type: ignore[assignment]
    adapters = {"matplotlib": _use_inline_backend, "plotly.basedatatypes": _adapt_plotly}
    AfterImport({**libraries.HOOKS, **adapters}).install()
    return notebook
