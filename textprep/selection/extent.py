"""How the blocks at hand relate to the whole corpus."""

from msgspec import Struct

from textprep.dataset.manifest import File


class OldDataset(Struct, frozen=True):
    """What selection knows of the dataset that an append adds to."""

    hashes: list[File]  # of its documents
    # None if those are hashes of texts. Else they are of ids, all but these: see `id_hashes`.
    unhashed_ids: list[int] | None
    gone_files: list[str]  # its input files that are not there any more
    last_records: dict[str, int]  # the last that it has of each file that was cut short then


class Extent(Struct, frozen=True):
    train_records: int  # how many records the train split's blocks were read from
    is_trial: bool  # whether `--limit` has cut the input short
    appending_to: OldDataset | None
    early_drops: list[dict[str, int]]  # by source, the records that reading has dropped

    @property
    def is_addition(self) -> bool:
        return self.appending_to is not None

    @property
    def is_whole(self) -> bool:
        """Else there may be too few documents to meet a mix's shares."""
        return not (self.is_trial or self.is_addition)
