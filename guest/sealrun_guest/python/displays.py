"""`display()`, and the ways in which libraries show things: `plt.show()`, `image.show()` and their like.

A library is adapted as it is imported, so a step that shows nothing pays nothing.
"""

import builtins
import functools
import sys
from collections.abc import Collection, Mapping
from typing import Any

from . import libraries
from .channel import Channel
from .representations import encode_bundle, figure_of, represent
from .spawning import AfterImport

_LAST_SHOWN = "_last_shown"  # On a figure: the hash of the image that it was last shown as.


class Displays:
    """It is installed once, in the zygote. Each step then gives it a channel."""

    channel: Channel

    def __init__(self) -> None:
        self._closed_figure: Any = None
        self._adapters = AfterImport(
            {
                "matplotlib.figure": self._adapt_figures,
                "matplotlib.pyplot": self._adapt_pyplot,
                "PIL.Image": lambda module: self._replace_show(module.Image),
                "plotly.basedatatypes": lambda module: self._replace_show(module.BaseFigure),
                "IPython.core.display_functions": self._adapt_ipython,
                **libraries.HOOKS,
            }
        )

    def install(self) -> None:
        vars(builtins)["display"] = self.display
        self._adapters.install()

    def uninstall(self) -> None:
        if self._adapters in sys.meta_path:
            sys.meta_path.remove(self._adapters)

    def display(
        self,
        *objects: Any,
        raw: bool = False,
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        display_id: object = None,
        **options: object,
    ) -> "_Handle | None":
        """Show each object in the step's outcome. It takes the arguments of IPython's `display`."""
        for each in objects:
            formats = encode_bundle(each) if raw else represent(each)
            wanted = set(include or formats) - set(exclude or ())
            self._send({kind: content for kind, content in formats.items() if kind in wanted})
            if not raw and (figure := figure_of(each)) is not None:
                setattr(figure, _LAST_SHOWN, hash(formats["image/png"]))
        return _Handle(self) if display_id else None

    def show(self, value: object) -> None:
        """As `display`, but a figure that hasn't changed since it was shown isn't shown again."""
        figure = figure_of(value)
        if figure is None:
            self.display(value)
            return
        figure = self._intended_figure(figure)
        formats = represent(figure)
        if getattr(figure, _LAST_SHOWN, None) != hash(formats["image/png"]):
            setattr(figure, _LAST_SHOWN, hash(formats["image/png"]))
            self._send(formats)

    def _send(self, formats: Mapping[str, bytes]) -> None:
        if not self.channel.is_own:
            text = formats.get("text/plain", b"").decode(errors="replace")
            print(f"Only the step's own process can show displays, not a worker: {text}", file=sys.stderr)
            return
        self.channel.display(formats)

    def _intended_figure(self, figure: Any) -> Any:
        """After `plt.show()`, pyplot's current figure is a blank one, which nobody means to save."""
        is_blank = figure.get_children() == [figure.patch]
        return self._closed_figure if is_blank and self._closed_figure is not None else figure

    def _replace_show(self, kind: type[Any]) -> None:
        @functools.wraps(kind.show)
        def show(value: object, *arguments: object, **options: object) -> None:
            self.show(value)

        kind.show = show

    def _adapt_figures(self, module: Any) -> None:
        self._replace_show(module.Figure)
        save = module.Figure.savefig

        @functools.wraps(save)
        def savefig(figure: object, *arguments: object, **options: object) -> object:
            return save(self._intended_figure(figure), *arguments, **options)

        module.Figure.savefig = savefig

    def _adapt_pyplot(self, pyplot: Any) -> None:
        @functools.wraps(pyplot.show)
        def show(*arguments: object, block: bool | None = None, **options: object) -> None:
            managers = sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()
            for manager in sorted(managers, key=lambda each: each.num):
                self.show(manager.canvas.figure)
            # On a desktop, `show` returns when the windows are closed, and the next plot starts afresh.
            if managers and block is not False and not pyplot.isinteractive():
                self._closed_figure = self._intended_figure(pyplot.gcf())
                pyplot.close("all")

        pyplot.show = show

    def _adapt_ipython(self, module: Any) -> None:
        def publish_display_data(data: Mapping[str, object], *arguments: object, **options: object) -> None:
            self.display(data, raw=True)

        module.display = self.display
        module.publish_display_data = publish_display_data
        module.clear_output = lambda wait=False: None  # IPython's would print a terminal's control codes.


class _Handle:
    """What `display(..., display_id=True)` returns. An update is a further display."""

    def __init__(self, displays: Displays) -> None:
        self.display = self.update = displays.display
