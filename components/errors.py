"""What components raise and warn of."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..compose import EdgewiseError


class LoadError(EdgewiseError):
    """A file or folder gave no documents."""


class SkippedFileWarning(UserWarning):
    """`load_documents` left out a file, or some lines of one."""


class SearchError(EdgewiseError):
    """An index cannot be opened, changed or searched."""


class ModelError(EdgewiseError):
    """A model gave no complete answer. `status` is the HTTP status of a refusal, else `None`."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class MissingExtraError(EdgewiseError, ImportError):
    """A component needs an optional dependency that is not installed."""


@contextmanager
def needs_extra(extra: str, user: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{user} needs the module {error.name!r}: "
            f'run pip install ".[{extra}]" in your clone of edgewise'
        ) from error
