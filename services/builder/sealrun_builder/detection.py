"""The npm packages that JavaScript's imports stand for."""

import re
from collections.abc import Collection, Iterable

from sealrun_base.errors import invalid_field
from sealrun_builder.requirements import MAX_LINE, BadRequirement, npm_name, npm_requirement
from sealrun_builder.settings import BuilderSettings

# Newer ones exist only with `node:` in front.
_NODE_BUILT_IN = re.compile(
    r"assert|async_hooks|buffer|child_process|cluster|console|constants|crypto|dgram|diagnostics_channel|dns"
    r"|domain|events|fs|http|http2|https|inspector|module|net|os|path|perf_hooks|process|punycode|querystring"
    r"|readline|repl|stream|string_decoder|sys|timers|tls|trace_events|tty|url|util|v8|vm|wasi|worker_threads"
    r"|zlib"
)


def _requirement(specifier: str) -> str | None:
    """`lodash@4/fp` is `lodash@4`. A built-in module, a path or a URL is none."""
    head = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
    # As `punycode/` shows, a final slash means the package and not Node's own module.
    if len(head) > MAX_LINE or (_NODE_BUILT_IN.fullmatch(head) and specifier != f"{head}/"):
        return None
    try:
        return npm_requirement(head)
    except BadRequirement:
        return None


def imported_packages(imports: Iterable[str]) -> set[str]:
    return set(map(npm_name, filter(None, map(_requirement, imports))))


def _allowed(name: str, settings: BuilderSettings) -> bool:
    if settings.auto_install_only is None:
        return settings.auto_install
    listed = re.findall(r"[^\s,]+", settings.auto_install_only)
    return settings.auto_install and (name in listed or f"{name.partition('/')[0]}/*" in listed)


def detect_packages(
    imports: Iterable[str], declared: Collection[str], present: Collection[str], settings: BuilderSettings
) -> tuple[str, ...]:
    """The requirements to install. A pin in an import overrides what is `present`, but not `declared`."""
    found: dict[str, str] = {}
    for requirement in filter(None, map(_requirement, imports)):
        name = npm_name(requirement)
        if name in declared or not _allowed(name, settings) or (requirement == name and name in present):
            continue
        other = found.setdefault(name, requirement)
        if other == name:
            found[name] = requirement
        elif requirement not in (name, other):
            raise invalid_field("code", f"it imports both {other} and {requirement}", "INVALID_SPEC")
    if len(found) > settings.max_dependencies:
        problem = f"it imports {len(found)} packages; at most {settings.max_dependencies} are allowed"
        raise invalid_field("code", problem, "INVALID_SPEC")
    return tuple(sorted(found.values()))
