"""The charts and pictures that a step showed or wrote as output files, as MCP's image content."""

import base64

from mcp import types

from sealrun import AsyncClient, File, Outcome

# What models' APIs accept, best first.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_MAX_IMAGES = 10
_MAX_IMAGE_BYTES = 3_750_000  # Five megabytes in base64.


async def shown_images(client: AsyncClient, outcome: Outcome) -> list[types.ContentBlock]:
    images: list[types.ContentBlock] = []
    left_out = 0
    written: list[dict[str, str | bytes | File]] = [
        {file.content_type: file} for file in outcome.files.values()
    ]
    for display in (*outcome.displays, *written):
        media_type = next((each for each in _IMAGE_TYPES if each in display), None)
        if media_type is None:
            continue
        content = display[media_type]
        if isinstance(content, str):
            continue
        is_too_large = not isinstance(content, bytes) and content.size_bytes > _MAX_IMAGE_BYTES
        if is_too_large or len(images) == _MAX_IMAGES:
            left_out += 1
            continue
        data = content if isinstance(content, bytes) else await client.values.read(content)
        images.append(types.ImageContent(data=base64.b64encode(data).decode(), mime_type=media_type))
    if left_out:
        limits = f"{_MAX_IMAGES} images of {_MAX_IMAGE_BYTES:,} bytes each"
        images.append(types.TextContent(text=f"[{left_out} more are left out: a reply holds {limits}.]"))
    return images
