"""Reads the settings for the whole server. Each service is handed its groups, and reads none itself."""

import dataclasses
import os
import typing
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from sealrun_base.settings import Settings

Group = TypeVar("Group", bound=Settings)
Config = TypeVar("Config")


class SettingsReader:
    """Reads a group when it is first asked for, so that a server imports only the services that it runs."""

    def __init__(self, overrides: Mapping[str, object], egress_hosts: Sequence[str] = ()) -> None:
        """`overrides`, by the settings' names, win over the environment. `egress_hosts` add to its own."""
        self.overrides = overrides
        self.egress_hosts = egress_hosts
        self.environment = MappingProxyType(dict(os.environ))
        self._groups: dict[type[Settings], Any] = {}

    def read(self, group: type[Group]) -> Group:
        """Raises pydantic's ValidationError."""
        if group not in self._groups:
            given: dict[str, Any] = {
                name: value for name, value in self.overrides.items() if name in group.model_fields
            }
            if self.egress_hosts and "egress_hosts" in group.model_fields:
                given["egress_hosts"] = (*dict(group(**given))["egress_hosts"], *self.egress_hosts)
            self._groups[group] = group(**given)
        return typing.cast(Group, self._groups[group])

    def read_all(self, config: type[Config]) -> Config:
        """Fill a service's dataclass, each of whose fields is a group of settings, or else `environment`."""
        assert dataclasses.is_dataclass(config)
        fields = {
            name: self.environment if name == "environment" else self.read(group)
            for name, group in typing.get_type_hints(config).items()
        }
        return typing.cast(Config, config(**fields))
