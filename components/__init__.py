"""Typed parts for LLM applications: messages, prompts, chat models and retrieval.

Each component is a `Runnable`, so it works alone or as a node. All of them are written on the
public names of `edgewise.compose`, and a provider's SDK or other extra loads on first use.
"""

from .agent import ReActAgent
from .anthropic_chat import AnthropicChat
from .chat import ChatModel, ChatOptions
from .dispatch import Tools
from .documents import Document
from .embedders import Embedder
from .errors import LoadError, ModelError, SearchError, SkippedFileWarning
from .fusion import fuse_ranks
from .history import add_messages, keep_last
from .loading import load_documents
from .local_embedder import LocalEmbedder
from .mcp import mcp_tools
from .messages import ImagePart, Message, TextPart, ToolCall, Usage
from .openai_chat import OpenAIChat
from .openai_embedder import OpenAIEmbedder
from .prompts import ChatTemplate, History
from .replies import Reply, text
from .retrieval import PostgresIndex, RetrieverOptions, SqliteIndex
from .scripted import ScriptedChat
from .splitting import Splitter
from .tools import Tool, ToolError, tool
from .tracing import otel_hook

__all__ = [
    "AnthropicChat",
    "ChatModel",
    "ChatOptions",
    "ChatTemplate",
    "Document",
    "Embedder",
    "History",
    "ImagePart",
    "LoadError",
    "LocalEmbedder",
    "Message",
    "ModelError",
    "OpenAIChat",
    "OpenAIEmbedder",
    "PostgresIndex",
    "ReActAgent",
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
    "Tools",
    "Usage",
    "add_messages",
    "fuse_ranks",
    "keep_last",
    "load_documents",
    "mcp_tools",
    "otel_hook",
    "text",
    "tool",
]
