"""Finds the registries: in the operator's settings, or else in the host's pip, uv and npm configuration."""

import base64
import configparser
import contextlib
import netrc
import os
import re
import shutil
import ssl
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import uv
from pydantic import SecretStr

from sealrun_base.secret import Secret
from sealrun_net.registries import Registries, Registry, RegistrySettings, basic_authorization

Environment = Mapping[str, str]


def _config_folders(environment: Environment) -> list[Path]:
    """From the weakest to the strongest."""
    system = reversed((environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"))
    return [*map(Path, system), Path(environment.get("XDG_CONFIG_HOME") or _home(environment) / ".config")]


def _home(environment: Environment) -> Path:
    return Path(environment.get("HOME") or Path.home())


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _python_options(environment: Environment) -> dict[str, str]:
    """pip's options by name, with uv's laid over them, and variables over files."""
    *system, user = (folder / "pip" / "pip.conf" for folder in _config_folders(environment))
    files = [*system, Path("/etc/pip.conf"), _home(environment) / ".pip/pip.conf", user]
    files.append(Path(sys.prefix, "pip.conf"))
    if named := environment.get("PIP_CONFIG_FILE"):
        files = [] if named == os.devnull else [*files, Path(named)]
    options: dict[str, str] = {}
    for path in files:
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(_read(path))
        for section in filter(parser.has_section, ("global", "install")):
            options |= {name.replace("_", "-"): value for name, value in parser.items(section)}

    files = [Path("/etc/uv/uv.toml"), *(folder / "uv" / "uv.toml" for folder in _config_folders(environment))]
    if named := environment.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    for path in files:
        with contextlib.suppress(tomllib.TOMLDecodeError, KeyError):
            options |= _uv_options(_read(path), environment)

    variables = {
        "index-url": ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"),
        "extra-index-url": ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"),
        "find-links": ("PIP_FIND_LINKS", "UV_FIND_LINKS"),
        "cert": ("PIP_CERT",),
        "proxy": ("PIP_PROXY",),
    }
    for option, names in variables.items():
        for value in filter(None, map(environment.get, names)):
            options[option] = re.sub(r"(^|\s)[\w.-]+=(?=\w+://)", r"\1", value)  # uv allows `name=URL`.
    return options


def _uv_options(text: str, environment: Environment) -> dict[str, str]:
    table = tomllib.loads(text)
    table |= table.get("pip", {})
    extra = list(table.get("extra-index-url", ()))
    main = table.get("index-url")
    for index in table.get("index", ()):
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
        url = index["url"]
        if password := environment.get(f"{prefix}_PASSWORD"):
            login = (environment.get(f"{prefix}_USERNAME", ""), password)
            quoted = ":".join("".join(f"%{byte:02X}" for byte in part.encode()) for part in login)
            url = url.replace("://", f"://{quoted}@", 1)
        if index.get("default"):
            main = url
        elif not index.get("explicit"):
            extra.append(url)
    found = {"index-url": main, "extra-index-url": " ".join(extra)}
    found["find-links"] = " ".join(table.get("find-links", ()))
    return {name: value for name, value in found.items() if value}


def _output_of(command: list[str], environment: Environment) -> str:
    try:
        return subprocess.run(
            command, input="", capture_output=True, text=True, timeout=60, env=environment, cwd="/"
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _default_index() -> str:
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, "--emit-index-url"]
    return _output_of([*command, "--offline", "--no-config", "--no-cache", "--no-header"], {}).rpartition(
        " "
    )[2]


def _npm_options(settings: RegistrySettings, environment: Environment) -> dict[str, str]:
    variables = {
        name.lower().removeprefix("npm_config_").replace("_", "-"): value
        for name, value in environment.items()
        if name.lower().startswith("npm_config_") and value
    }
    npm = shutil.which("npm", path=environment.get("PATH"))
    files = [Path(variables.get("globalconfig", "/etc/npmrc"))]
    if npm:
        files.append(Path(npm).parent.parent / "etc/npmrc")
    user = Path(variables.get("userconfig") or _home(environment) / ".npmrc")
    # The operator's own file must be readable: without its scopes, their packages would be sought in public.
    texts = [*map(_read, files), settings.npm_config.read_text() if settings.npm_config else _read(user)]
    options: dict[str, str] = {}
    for line in "\n".join(texts).splitlines():
        name, equals, value = line.partition("=")
        if equals and not name.lstrip().startswith(("#", ";")):
            value = re.sub(r"\$\{(\w+)\??\}", lambda found: environment.get(found[1], ""), value)
            options[name.strip()] = value.strip().strip("\"'")
    options |= variables
    if settings.npm_registry:
        options["registry"] = settings.npm_registry.get_secret_value()
    elif "registry" not in options and npm:
        options["registry"] = _output_of(
            [npm, "config", "get", "registry", "--no-update-notifier"], environment
        )
    return options


def _npm_registry(url: str, options: Mapping[str, str]) -> Registry:
    registry = Registry.parse(url.rstrip("/") + "/")
    place = "//" + registry.url.partition("://")[2]
    while registry.authorization is None and len(place) > 2:
        if token := options.get(f"{place}:_authToken"):
            return Registry(registry.url, Secret(f"Bearer {token}"))
        if encoded := options.get(f"{place}:_auth"):
            return Registry(registry.url, Secret(f"Basic {encoded}"))
        if (user := options.get(f"{place}:username")) and (password := options.get(f"{place}:_password")):
            return Registry(registry.url, basic_authorization(user, base64.b64decode(password).decode()))
        place = re.sub(r"([^/]+|/)$", "", place)
    return registry


def _python_registries(text: str, environment: Environment) -> Iterator[Registry]:
    for registry in map(Registry.parse, text.split()):
        login = None
        if registry.host and registry.authorization is None:
            with contextlib.suppress(OSError, netrc.NetrcParseError):
                hosts = netrc.netrc(environment.get("NETRC") or str(_home(environment) / ".netrc")).hosts
                login = hosts.get(registry.host)
        yield Registry(registry.url, basic_authorization(login[0], login[2])) if login else registry


def _from_host(text: str, environment: Environment) -> list[Registry]:
    return [replace(each, from_host=True) for each in _python_registries(text, environment)]


def _public_last(indexes: list[Registry]) -> list[Registry]:
    """pip's users often make their own index the main one, and the public one an extra."""
    public = Registry(_default_index()).host
    return sorted(indexes, key=lambda index: index.host == public)


def _first(environment: Environment, *names: str) -> str:
    return next(filter(None, map(environment.get, names)), "")


def _revealed(setting: SecretStr | None) -> str:
    return setting.get_secret_value() if setting else ""


def find_registries(settings: RegistrySettings, environment: Environment) -> Registries:
    """Blocks for up to a second: it asks uv and npm for their defaults."""
    pip = _python_options(environment)
    npm = _npm_options(settings, environment)
    if settings.pip_index_url:  # An operator who names the index doesn't want the host's others beside it.
        pip |= {"index-url": _revealed(settings.pip_index_url), "extra-index-url": "", "find-links": ""}
    main_pip = next(_python_registries(pip.get("index-url") or _default_index(), environment), Registry(""))
    extra = list(_python_registries(_revealed(settings.pip_extra_index_urls), environment))
    extra = extra or _from_host(pip.get("extra-index-url", ""), environment)
    if extra and pip.get("index-url"):
        *extra, main_pip = _public_last([*extra, main_pip])

    main_npm = _npm_registry(npm["registry"], npm) if npm.get("registry") else None
    if main_npm and settings.npm_token:
        main_npm = Registry(main_npm.url, Secret(f"Bearer {_revealed(settings.npm_token)}"))
    scopes = {
        name.removesuffix(":registry"): _npm_registry(url, npm)
        for name, url in npm.items()
        if re.fullmatch(r"@[\w.-]+:registry", name)
    }

    proxy = (
        _revealed(settings.registry_proxy)
        or _first(environment, "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
        or _first({**npm, **pip}, "https-proxy", "proxy")
    )
    no_proxy = settings.registry_no_proxy or _first(environment, "no_proxy", "NO_PROXY")

    system = ssl.get_default_verify_paths()
    bundles = [
        system.openssl_cafile,
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
    ]
    bundles += [pip.get("cert", ""), npm.get("cafile", "")]
    bundles += [
        environment.get(n, "") for n in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
    ]
    ca_files = [Path(path).resolve() for path in bundles if path and os.path.isfile(path)]
    if settings.registry_ca_bundle:
        ca_files.append(settings.registry_ca_bundle)

    return Registries(
        pip_index=main_pip,
        pip_extra_indexes=tuple(extra),
        pip_find_links=tuple(_from_host(pip.get("find-links", ""), environment)),
        npm=main_npm,
        npm_scopes=scopes,
        proxy=Registry.parse(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
        no_proxy=tuple(re.findall(r"[^\s,]+", no_proxy.lower())),
        ca_files=tuple(dict.fromkeys(ca_files)),
    )
