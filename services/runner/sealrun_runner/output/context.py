"""The things that every part of one run's output needs."""

from dataclasses import dataclass

from sealrun_runner.buffers.spool import Spools
from sealrun_runner.masking.masker import Masker
from sealrun_runner.model.events import Emit
from sealrun_runner.output.writer import RunWriter


@dataclass(frozen=True, slots=True)
class OutputContext:
    emit: Emit  # Sends an event to the run's caller.
    masker: Masker  # Knows the secrets that the run's output may hold.
    spools: Spools  # Holds large output until the run ends.
    writer: RunWriter  # Stores files, values and tables.
