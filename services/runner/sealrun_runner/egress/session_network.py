"""The network of a stateful session, whose connections and stand-ins outlast the step that made them."""

from collections.abc import Callable, Mapping, Sequence

from sealrun_base.secret import Secret
from sealrun_runner.egress.mirror.handler import MIRROR_HOSTS
from sealrun_runner.egress.network import EgressResources, RunNetwork
from sealrun_runner.egress.policy import Policy, Rules
from sealrun_runner.egress.seals import Seal


class SessionNetwork(RunNetwork):
    """All the session's processes share it. The latest step's rules hold until the next step begins."""

    def __init__(self, shared: EgressResources, tenant: str, rules: Sequence[Rules], own: Rules) -> None:
        super().__init__(shared, tenant, Policy((*rules, own)), {})
        self._own_rules = own
        self._in_force: Mapping[str, Seal] = {}
        self._bound: dict[str, Seal] = {}  # The seals of all its steps so far.

    @property
    def all_stand_ins(self) -> Mapping[str, Secret]:
        """Those of earlier steps too, whereas `stand_ins` has the latest step's."""
        return self._seals.stand_ins

    def begin_step(
        self, rules: Sequence[Rules], seals: Mapping[str, Seal], may_use: Callable[[str], bool]
    ) -> None:
        """`may_use` says which of the earlier steps' sealed secrets still work for this one."""
        earlier = self._in_force
        self._bound.update(seals)
        self._in_force = {name: seal for name, seal in self._bound.items() if name in seals or may_use(name)}
        self._seals.replace(self._in_force)
        self.stand_ins = {name: self._seals.stand_ins[name] for name in seals}
        self._policy = self._router.policy = policy = Policy((*rules, self._own_rules))
        self._record.contacts.clear()
        self._record.warnings.clear()

        def is_outdated(host: str, port: int) -> bool:
            if host in MIRROR_HOSTS:
                return policy.blocked() is not None
            # A connection that is passed through untouched would carry a stand-in to the secret's own host.
            is_sealed = any(seal.covers(host, port) for seal in self._in_force.values())
            was_sealed = any(seal.covers(host, port) for seal in earlier.values())
            return policy.refusal(host, port) is not None or (is_sealed and not was_sealed)

        if self._broker is not None:
            self._broker.drop(is_outdated)
