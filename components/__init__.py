"""Typed parts for LLM applications: messages, prompts, chat models and retrieval.

Each component is a `Runnable`, so it works alone or as a node. All of them are written on the
public names of `edgewise.compose`, and a provider's SDK or other extra loads on first use.
"""

from .chat import ChatModel, ChatOptions
from .documents import Document
from .errors import LoadError, MissingExtraError, ModelError, SearchError, SkippedFileWarning
from .loading import load_documents
from .messages import ImagePart, Message, TextPart, ToolCall, Usage
from .openai_chat import OpenAIChat
from .prompts import ChatTemplate, History
from .replies import Reply, text
from .retrieval import RetrieverOptions, SqliteIndex
from .scripted import ScriptedChat
from .splitting import Splitter
from .tools import Tool, ToolError, tool

__all__ = [
    "ChatModel",
    "ChatOptions",
    "ChatTemplate",
    "Document",
    "History",
    "ImagePart",
    "LoadError",
    "Message",
    "MissingExtraError",
    "ModelError",
    "OpenAIChat",
    "Reply",
    "RetrieverOptions",
    "ScriptedChat",
    "SearchError",
    "SkippedFileWarning",
    "Splitter",
    "SqliteIndex",
    "TextPart",
    "Tool",
    "ToolCall",
    "ToolError",
    "Usage",
    "load_documents",
    "text",
    "tool",
]
