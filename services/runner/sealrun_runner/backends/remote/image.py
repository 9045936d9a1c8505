"""A job's image, as a provider's machine has it."""

from dataclasses import dataclass

from sealrun_base.errors import FailedPrecondition
from sealrun_runner.model.job import Job
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, ImageLayout


@dataclass(frozen=True, slots=True)
class MachineImage:
    reference: str | None  # None: the provider's default.
    layout: ImageLayout = DEFAULT_IMAGE  # Only its paths.
    setup: str = ""  # A script that installs what isn't built in.
    setup_seconds: float = 0


def machine_image(job: Job, provider: str, own_image: str | None) -> MachineImage:
    """Raises FailedPrecondition for an image that wasn't made for this provider."""
    if job.remote_image is None:
        return MachineImage(own_image)
    image = job.remote_image.message.provider_image
    if image.provider != provider:
        raise FailedPrecondition("IMAGE_UNFIT", f"The step's image wasn't built for {provider}.")
    layout = ImageLayout(
        job.remote_image.message.id,
        python_paths=tuple(image.python_paths),
        node_paths=tuple(image.node_paths),
        bin_paths=tuple(image.bin_paths),
    )
    return MachineImage(image.name or own_image, layout, image.setup_script, image.setup_timeout.seconds)
