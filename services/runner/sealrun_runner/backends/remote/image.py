"""An image as a provider's machine has it."""

from dataclasses import dataclass

from sealrun.builder.v1 import builder_pb2
from sealrun_base.errors import FailedPrecondition
from sealrun_runner.model.job import Image
from sealrun_sandbox.images.layout import ImageLayout


@dataclass(frozen=True, slots=True)
class MachineImage(Image):
    """Of its layout only the search paths count, since the runner mounts nothing on a machine."""

    reference: str | None = None  # The provider's name for it. None means the provider's default.
    setup: str = ""  # A script that installs what isn't built in.
    setup_seconds: float = 0


def machine_image(built: builder_pb2.Image, provider: str, own_image: str | None) -> MachineImage:
    """Raises FailedPrecondition for an image that wasn't made for this provider."""
    image = built.provider_image
    if image.provider != provider:
        raise FailedPrecondition("IMAGE_UNFIT", f"The step's image wasn't built for {provider}.")
    layout = ImageLayout(
        built.id,
        python_paths=tuple(image.python_paths),
        node_paths=tuple(image.node_paths),
        bin_paths=tuple(image.bin_paths),
    )
    return MachineImage(
        layout=layout,
        reference=image.name or own_image,
        setup=image.setup_script,
        setup_seconds=image.setup_timeout.seconds,
    )
