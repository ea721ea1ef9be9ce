"""What the other edgewise packages may use beyond the public names. It is not for users.

They may also use `ingestion.yaml_syntax`, which is left out here because it is slow to import.
"""

from .chat import check_model, structured_by
from .cutoffs import check_complete, early_end, is_declined
from .hints import members
from .ingestion.decoding import decode
from .ingestion.json_files import MEANT_AS_JSON, unique_keys
from .ingestion.tables import declared_separator, find_separator, numbered_rows
from .messages import sum_usage
from .model_calls import chat_model_name
from .replies import Speech
from .tools import by_name

__all__ = [
    "MEANT_AS_JSON",
    "Speech",
    "by_name",
    "chat_model_name",
    "check_complete",
    "check_model",
    "declared_separator",
    "decode",
    "early_end",
    "find_separator",
    "is_declined",
    "members",
    "numbered_rows",
    "structured_by",
    "sum_usage",
    "unique_keys",
]
