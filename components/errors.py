"""What components raise and warn of."""

from ..compose import EdgewiseError


class LoadError(EdgewiseError):
    """A file or folder is missing, or could not be read."""


class SkippedFileWarning(UserWarning):
    """`load_documents` left out a file, or some lines of one."""


class SearchError(EdgewiseError):
    """An index cannot be opened, changed or searched."""


class ModelError(EdgewiseError):
    """A model gave no complete answer. `status` is the HTTP status of a refusal, else `None`."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
