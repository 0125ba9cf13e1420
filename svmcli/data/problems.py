"""Collection of independent input errors, so that one run reports all of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from svmcli.errors import DataError, LimitError, Message, join_messages

_MAX_REPORTED_COUNT = 20
_MAX_MALFORMED_ROWS = 10  # More suggest a misdetected format, under which further checks are pointless.


class MultipleDataError(DataError):
    """Its message joins `lines`, which the command line prints separately."""

    lines: Sequence[Message] = ()


class ErrorCollector:
    def __init__(self) -> None:
        self.errors: list[DataError | LimitError] = []

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record an input error of the block, and continue after the block."""
        try:
            yield
        except (DataError, LimitError) as error:
            self.errors.append(error)

    def add_row_error(self, error: DataError) -> None:
        """Record a malformed row, or raise if there are too many to continue."""
        self.errors.append(error)
        if len(self.errors) > _MAX_MALFORMED_ROWS:
            raise DataError(t"{self.errors[0]} At least {_MAX_MALFORMED_ROWS} more rows are malformed.")

    def raise_errors(self) -> None:
        if len(self.errors) == 1:
            raise self.errors[0]
        if not self.errors:
            return
        reported = self.errors[:_MAX_REPORTED_COUNT]
        omission = f"; these are the first {len(reported)}" if len(reported) < len(self.errors) else ""
        lines: list[Message] = [f"the data has {len(self.errors):,} problems{omission}:"]
        lines += [t"({number}) {error}" for number, error in enumerate(reported, 1)]
        combined = MultipleDataError(join_messages(" ", lines))
        combined.lines = lines
        raise combined
