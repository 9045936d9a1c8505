"""Decides which steps a runner holds and when each may run, fairly among tenants. See docs/capacity.md."""

from sealrun_runner.tenancy.admission.resources import Demand, Resources
from sealrun_runner.tenancy.admission.slots import Admission

__all__ = ["Admission", "Demand", "Resources"]
