"""A step's network policy in the terms that providers have: whole names and IPv4 addresses, on any port."""

from collections.abc import Sequence
from dataclasses import dataclass

from sealrun_base.errors import FailedPrecondition
from sealrun_net.hosts import HostPattern, as_address, parse_host_pattern


@dataclass(frozen=True, slots=True)
class NetworkPlan:
    is_open: bool = True
    # A closed network allows only these names and addresses. A name may start with `*.`.
    names: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    denied_addresses: tuple[str, ...] = ()  # An open network allows everything but these.


def _unenforceable(problem: str) -> FailedPrecondition:
    message = f"The provider can't enforce this network policy: {problem}. Use the local backend for it."
    return FailedPrecondition("NETWORK_POLICY_UNENFORCEABLE", message)


def _covers(outer: HostPattern, inner: HostPattern) -> bool:
    """Whether all of `inner`'s hosts are `outer`'s, ports aside."""
    if inner.wildcard:
        return outer.wildcard and (outer.host == inner.host or outer.matches_host(inner.host))
    return outer.matches_host(inner.host)


def _plan_allow_list(allowed: list[HostPattern], denied: list[HostPattern]) -> NetworkPlan:
    names = set()
    addresses = set()
    for pattern in allowed:
        address = as_address(pattern.host)
        if address is not None and not address.is_global:
            continue  # Closed on every backend, whatever a step asks for.
        if any(_covers(each, pattern) and each.port in (None, pattern.port) for each in denied):
            continue
        if pattern.port is not None:
            if any(each.port is None and _covers(each, pattern) for each in allowed):
                continue
            raise _unenforceable(f"it can't limit {pattern} to one port")
        for each in denied:
            # A name may resolve to a denied address, and with providers an allowance wins.
            if _covers(each, pattern) or _covers(pattern, each) or (as_address(each.host) and not address):
                raise _unenforceable(f"it can't allow {pattern} and yet deny {each}")
        if address is None:
            names.add(str(pattern))
        elif address.version == 4:
            addresses.add(pattern.host)
        else:
            raise _unenforceable(f"it can't allow the IPv6 address {pattern}")
    return NetworkPlan(is_open=False, names=tuple(sorted(names)), addresses=tuple(sorted(addresses)))


def plan_network(allow: Sequence[str] | None, deny: Sequence[str], *, denies_addresses: bool) -> NetworkPlan:
    """Raises FailedPrecondition unless the provider's policy would be no wider than the step's."""
    denied = [parse_host_pattern(each) for each in deny]
    if allow is not None:
        return _plan_allow_list([parse_host_pattern(each) for each in allow], denied)
    for pattern in denied:
        address = as_address(pattern.host)
        if not (denies_addresses and address and address.version == 4 and pattern.port is None):
            raise _unenforceable(f"it can't deny {pattern} and leave other hosts open")
    return NetworkPlan(denied_addresses=tuple(sorted({pattern.host for pattern in denied})))
