"""The services of the whole API."""

import functools
import importlib
import pkgutil

import sealrun


@functools.cache
def service_names() -> frozenset[str]:
    """Return every service's full name. This loads their descriptors, which reflection can then give."""
    modules = [each.name for each in pkgutil.walk_packages(sealrun.__path__, "sealrun.")]
    files = [importlib.import_module(name).DESCRIPTOR for name in modules if name.endswith("_pb2")]
    return frozenset(service.full_name for file in files for service in file.services_by_name.values())
