"""What a job tells while it runs. The base class tells nobody."""


class Progress:
    def start(self, title: str, total: int, unit: str = "B") -> None:
        """A stage begins, and the one before it has ended."""

    def advance(self, amount: int) -> None:
        pass
