"""What a listing says about a path."""

from typing import Literal, NamedTuple


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "broken link", "special file"]
    size: int = 0
    stamp: str | None = None
    """Changes whenever the content may have. None where the storage cannot tell."""
    settled: bool = True
    """False while another write could still leave the stamp as it is."""
    identity: tuple[int, int] | None = None
    """Equal for two paths that lead to one file or folder."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]
