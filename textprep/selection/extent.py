"""How the blocks at hand relate to the whole corpus."""

from msgspec import Struct

from textprep.dataset.manifest import File


class Extent(Struct, frozen=True):
    train_records: int  # how many records the train split's blocks were read from
    is_trial: bool  # whether `--limit` has cut the input short
    is_addition: bool  # whether they are appended to a dataset
    earlier_hashes: list[File]  # of that dataset's documents

    @property
    def is_whole(self) -> bool:
        """Else there may be too few documents to meet a mix's shares."""
        return not (self.is_trial or self.is_addition)
