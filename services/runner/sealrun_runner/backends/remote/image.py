"""A job's image, as a provider's machine has it."""

from dataclasses import dataclass

from sealrun_common.errors import FailedPrecondition
from sealrun_common.images.layout import DEFAULT_IMAGE, ImageLayout
from sealrun_runner.job import Job


@dataclass(frozen=True, slots=True)
class MachineImage:
    reference: str | None  # None: the provider's default.
    layout: ImageLayout = DEFAULT_IMAGE  # Only its paths.
    setup: str = ""  # A script that installs what isn't built in.
    setup_seconds: float = 0


def machine_image(job: Job, provider: str, own_image: str | None) -> MachineImage:
    """Raises FailedPrecondition for an image that wasn't made for this provider."""
    if job.remote_image is not None and job.remote_image.message.layers:
        raise FailedPrecondition("IMAGE_UNFIT", f"The step's image wasn't built for {provider}.")
    return MachineImage(own_image)
