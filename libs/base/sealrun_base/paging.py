"""The page size of the runner's lists."""

from sealrun_base.errors import invalid_field


def page_size(asked: int) -> int:
    if asked < 0:
        raise invalid_field("page_size", "can't be negative")
    return min(asked or 100, 1000)
