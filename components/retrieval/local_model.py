"""The files of an ONNX text model, and the tokenizer and the session that are loaded from them."""

import glob
import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...compose.errors import needs_extra
from ..errors import ModelError

_TOKENIZER = "tokenizer.json"
_ADVICE = "give the folder or hub name of an ONNX model, with its weights' path as file="


class LocalModel:
    """A model that loads on first use. Its methods block, and threads may share it.

    `user` is the class that errors name. `settings` are the patterns of further files to download.
    """

    def __init__(
        self, user: str, model: str | os.PathLike[str], file: str, settings: Sequence[str] = ()
    ) -> None:
        folder = Path(model).expanduser()
        # Only a name such as "owner/model" is looked up, so that a mistyped path stays private.
        on_hub = isinstance(model, str) and model.count("/") == 1 and model[0].isalnum()
        self.source = str(model) if on_hub and not folder.is_dir() else folder.absolute()
        # A folder goes by its own name, so that an index still opens after both have moved.
        self.name = (
            self.source if isinstance(self.source, str) else Path(os.path.abspath(folder)).name
        )
        self._user, self._file, self._settings = user, file, settings
        self._lock = threading.RLock()
        self._folder = self.source if isinstance(self.source, Path) else None
        self._digest: str | None = None
        self._session: Any = None

    def _keyed_as(self) -> object:
        """A folder counts by its weights too, as they may be replaced between two processes."""
        return self.source, self._file, self.digest() if isinstance(self.source, Path) else None

    def folder(self) -> Path:
        """Where the files are, after a download if one is needed."""
        with self._lock:
            if self._folder is None:
                self._folder = self._download()
            return self._folder

    def digest(self) -> str:
        """A digest of the tokenizer and the weights."""
        with self._lock:
            if self._digest is None:
                paths = [self._find(_TOKENIZER), self._find(self._file)]
                # A large model keeps its weights beside the graph.
                beside = (Path(f"{paths[1]}{ending}") for ending in ("_data", ".data"))
                self._digest = self._hash([*paths, *filter(Path.is_file, beside)])
            return self._digest

    def tokens(self, text: str) -> list[int]:
        """All the tokens of a text, without the marks that `run` puts around them."""
        self._load()
        text = text.encode(errors="replace").decode()
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def room(self, max_tokens: int, texts: int) -> int:
        """How many of `max_tokens` the marks leave for one text, or for a pair."""
        self._load()
        room = max_tokens - len(self._frame([[]] * texts)[0])
        if room < texts:
            raise ModelError(
                f"{max_tokens} tokens leave the model {self.source} no room for text: "
                "raise max_tokens="
            )
        return room

    def run(self, *texts: list[int]) -> Any:
        """The model's first output, as an array, for the tokens of one text or of a pair."""
        self._load()
        import numpy as np

        ids, types = self._frame(texts)
        known = {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": types}
        try:
            feed = {i.name: np.array([known[i.name]], np.int64) for i in self._session.get_inputs()}
            return self._session.run(None, feed)[0][0]
        except Exception as error:  # the runtime's errors share no narrower class
            raise ModelError(
                f"the model {self.source} failed on a text of {len(ids)} tokens ({error}): "
                f"check that it is a model for {self._user}, or lower max_tokens="
            ) from error

    def _frame(self, texts: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        """The ids and the type ids of `texts` among the model's marks, such as [CLS] and [SEP]."""
        # The tokenizer marks only strings, so the tokens take the place of a sample's.
        sample = self._tokenizer.encode("a", add_special_tokens=False).ids
        marked = self._tokenizer.encode("a" if len(texts) == 1 else ("a", "a"))
        ids, types, end = list(marked.ids), list(marked.type_ids), 0
        for text in texts:
            start = ids.index(sample[0], end)
            place = slice(start, start + len(sample))
            ids[place], types[place] = text, [types[start]] * len(text)
            end = start + len(text)
        return ids, types

    def _load(self) -> None:
        with self._lock:
            if self._session is not None:
                return
            # Otherwise the runtime reports its use to Microsoft, from the moment it is imported.
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            with needs_extra("local", self._user):
                import onnxruntime
                import tokenizers
            vocabulary, weights = self._find(_TOKENIZER), self._find(self._file)
            settings = onnxruntime.SessionOptions()
            settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
            try:
                tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary))
                tokenizer.padding = None
                tokenizer.truncation = None
                self._tokenizer = tokenizer.compile()
                self._session = onnxruntime.InferenceSession(
                    str(weights), settings, providers=["CPUExecutionProvider"]
                )
            except Exception as error:
                raise self.damaged(error) from error

    def damaged(self, reason: object) -> ModelError:
        """The error for files that cannot be read."""
        return ModelError(f"cannot load the model {self.source} ({reason}): fetch its files again")

    def _hash(self, paths: list[Path]) -> str:
        whole = hashlib.sha256()
        try:
            for path in paths:
                with path.open("rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise self.damaged(error) from error
        return whole.hexdigest()

    def _find(self, name: str) -> Path:
        path = self.folder() / name
        if not path.is_file():
            raise ModelError(f"there is no file {Path(self.source, name)}: {_ADVICE}")
        return path

    def _download(self) -> Path:
        with needs_extra("local", self._user):
            from huggingface_hub import get_cached_repo_tree, snapshot_download
        wanted = [_TOKENIZER, glob.escape(self._file), *self._settings]

        def snapshot(offline: bool) -> Path:
            folder = snapshot_download(self.name, allow_patterns=wanted, local_files_only=offline)
            # Without the hub's list of files, one that was never fetched would pass for one that
            # the model does not have. This raises if the list was never fetched either.
            get_cached_repo_tree(self.name)
            return Path(folder)

        # A whole copy is not updated, since new weights would not match an index's vectors.
        with suppress(Exception):
            return snapshot(offline=True)
        try:
            return snapshot(offline=False)
        except Exception as error:  # the client raises its own errors and its HTTP library's
            raise ModelError(
                f"{self.source} is no folder, and the hub did not give its files "
                f"({type(error).__name__}): check the connection, and {_ADVICE}"
            ) from error
