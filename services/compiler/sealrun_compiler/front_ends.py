"""The table of languages. To add one, write its front end (see `unit`) and give it a row here."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from sealrun.type.v1 import code_pb2
from sealrun_compiler.unit import Unit


@dataclass(frozen=True, slots=True)
class FrontEnd:
    module: str  # It has a function `translate(unit)`.
    how_to_read_input: str  # Advice for a message, in which NAME stands for the input's name.
    # Whether a new worker loads it at once, so that the first request need not wait for that.
    is_preloaded: bool = True
    # Whether the language's documentation writes links as :ref:`the guide <options.available>`.
    has_sphinx_links: bool = False

    def translate(self, unit: Unit) -> None:
        # The module is imported on first use, so that a process which only validates loads no parser.
        translate: Callable[[Unit], None] = importlib.import_module(self.module).translate
        translate(unit)


FRONT_ENDS = {
    code_pb2.LANGUAGE_JAVASCRIPT: FrontEnd("sealrun_compiler.javascript", "read params.NAME"),
    code_pb2.LANGUAGE_TYPESCRIPT: FrontEnd(
        "sealrun_compiler.javascript", "read params.NAME", is_preloaded=False
    ),
    code_pb2.LANGUAGE_PYTHON: FrontEnd(
        "sealrun_compiler.python", 'read params["NAME"]', has_sphinx_links=True
    ),
    code_pb2.LANGUAGE_SHELL: FrontEnd("sealrun_compiler.shell", "give '{{NAME}}' to jq"),
}
