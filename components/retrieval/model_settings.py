"""How a model was trained to embed, as the files of sentence-transformers declare it."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter, ValidationError

from ..errors import ModelError
from .local_model import LocalModel

T = TypeVar("T")
Pooling = Literal["mean", "cls", "max", "last"]

_MODULES = "modules.json"
_PROMPTS = "config_sentence_transformers.json"
_READING = "sentence_bert_config.json"
FILES = (_MODULES, _PROMPTS, _READING, "*_Pooling/config.json")

# Older files have a flag for each mode, and newer ones name it.
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",  # It differs only in the vector's length.
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "last",
}


class _Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Module(_Settings):
    type: str
    path: str = ""


class Reading(_Settings):
    """How many tokens the model reads at once, and whether in lower case."""

    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False


class Prompts(_Settings):
    """The texts that go before what the model embeds."""

    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None

    def first(self, *names: str) -> str:
        """The first prompt of those names, or else the default one, or else nothing."""
        found = (self.prompts.get(name) for name in (*names, self.default_prompt_name or ""))
        return next(filter(None, found), "")


def declared_reading(model: LocalModel) -> Reading:
    return _read(model, _READING, Reading) or Reading()


def declared_prompts(model: LocalModel) -> Prompts:
    return _read(model, _PROMPTS, Prompts) or Prompts()


def declared_pooling(model: LocalModel) -> Pooling:
    """The model's pooling, or "mean" if it declares none. Raises if it cannot be followed."""
    modules = _read(model, _MODULES, list[_Module]) or []
    paths = {module.type.rpartition(".")[2]: module.path for module in modules}
    if others := sorted(paths.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise _cannot_follow(model, f"a {others[0]} module in {_MODULES}")
    name = f"{paths.get('Pooling', '1_Pooling')}/config.json"
    config = _read(model, name, dict[str, Any])
    if config is None:
        if "Pooling" in paths:
            raise model.damaged(f"{_MODULES} names {name}, which is missing")
        return "mean"
    flag = "pooling_mode_"
    flagged = [key.removeprefix(flag) for key, on in config.items() if key.startswith(flag) and on]
    named = config.get("pooling_mode") or flagged
    mode = " and ".join(map(str, named)) if isinstance(named, list) else str(named)
    if mode not in _POOLINGS:
        raise _cannot_follow(model, f"the pooling {mode!r} in {name}")
    if not config.get("include_prompt", True):
        raise _cannot_follow(model, f"a pooling that leaves out the prompt in {name}")
    return _POOLINGS[mode]


def _read(model: LocalModel, name: str, shape: type[T]) -> T | None:
    path = model.folder() / name
    if not (path.exists() or path.is_symlink()):
        return None
    try:
        return TypeAdapter(shape).validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise model.damaged(f"{name}: {error.errors()[0]['msg']}") from error
    except (OSError, UnicodeError) as error:
        raise model.damaged(f"{name}: {error}") from error


def _cannot_follow(model: LocalModel, what: str) -> ModelError:
    return ModelError(
        f"the model {model.source} declares {what}, which LocalEmbedder cannot follow: "
        "use another model, or pass pooling= to pool the ONNX file's output without it"
    )
