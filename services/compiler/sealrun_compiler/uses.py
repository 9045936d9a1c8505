"""What a front end finds out about the packages that code needs. The builder chooses an image by it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from sealrun.type.v1 import uses_pb2

_MAX_NAMES = 1000
_MODULE_DEPTH = 4  # No package lies deeper in a namespace.
_MODULE = re.compile(r"[A-Za-z]\w{0,63}(?:\.\w{1,64})*", re.ASCII)
_COMMAND = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)
_PACKAGE = re.compile(r"[A-Za-z0-9][\w.-]{0,127}", re.ASCII)
_PIP = re.compile(r"(?:.*/)?pip[\d.]*")
# Leaving these out lets all plain scripts share one answer from the builder.
_ALWAYS_THERE = re.compile(
    # Bash's builtins.
    r"alias|bg|break|builtin|caller|cd|command|compgen|continue|declare|dirs|disown|echo|enable|eval|exec|exit"
    r"|export|false|fg|getopts|hash|jobs|kill|let|local|mapfile|popd|printf|pushd|pwd|read|readarray|readonly"
    r"|return|set|shift|shopt|source|test|times|trap|true|type|typeset|ulimit|umask|unalias|unset|wait"
    # Debian's essential packages, and the interpreters.
    r"|awk|base32|base64|basename|bash|cat|chmod|chown|cksum|cmp|comm|cp|csplit|cut|date|dd|df|diff|dirname|du"
    r"|env|expand|expr|find|fmt|fold|[ef]?grep|gunzip|gzip|head|hostname|id|install|join|ln|ls|md5sum|mkdir"
    r"|mkfifo|mktemp|mv|nice|nl|nohup|nproc|numfmt|od|paste|printenv|readlink|realpath|rev|rm|rmdir|sed|seq"
    r"|setsid|sh|sha\d+sum|shuf|sleep|sort|split|stat|stdbuf|sync|tac|tail|tar|tee|timeout|touch|tr|truncate"
    r"|uname|uniq|wc|which|whoami|xargs|yes|zcat|node|npm|npx|pip3?|python3?"
)


@dataclass(slots=True)
class Uses:
    modules: set[str] = field(default_factory=set)
    required_modules: set[str] = field(default_factory=set)
    commands: set[str] = field(default_factory=set)
    # The top-level modules and the commands whose existence the code asks about.
    probed_modules: set[str] = field(default_factory=set)
    probed_commands: set[str] = field(default_factory=set)
    self_installed: set[str] = field(default_factory=set)
    dependencies: Sequence[str] = ()
    requires_python: str = ""

    def add_module(self, path: str, *, is_optional: bool) -> None:
        parts = path.split(".")[:_MODULE_DEPTH]
        path = ".".join(parts)
        if parts[0] not in sys.stdlib_module_names and _MODULE.fullmatch(path):
            self.modules.add(path)
            if not is_optional:
                self.required_modules.add(path)

    def add_command(self, name: str) -> None:
        if _COMMAND.fullmatch(name) and not _ALWAYS_THERE.fullmatch(name):
            self.commands.add(name)

    def note_pip_install(self, arguments: Sequence[str]) -> None:
        """A package that the code installs for itself mustn't be shadowed by our copy of it."""
        for index, argument in enumerate(arguments[1:], 1):
            if argument == "install" and _PIP.fullmatch(arguments[index - 1]):
                names = filter(None, map(_PACKAGE.match, arguments[index + 1 :]))
                self.self_installed.update(canonicalize_name(name[0]) for name in names)
                return

    def message(self) -> uses_pb2.Uses | None:
        if not (self.modules or self.commands or self.dependencies or self.requires_python):
            return None
        modules = sorted(self.modules)[:_MAX_NAMES]
        commands = sorted(self.commands)[:_MAX_NAMES]
        return uses_pb2.Uses(
            modules=modules,
            optional_modules=[
                path
                for path in modules
                if path not in self.required_modules or path.partition(".")[0] in self.probed_modules
            ],
            commands=commands,
            optional_commands=[name for name in commands if name in self.probed_commands],
            dependencies=self.dependencies,
            requires_python=self.requires_python,
            self_installed=sorted(self.self_installed)[:_MAX_NAMES],
        )
