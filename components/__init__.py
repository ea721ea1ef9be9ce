"""Typed parts for LLM applications: messages, prompts, chat models, agents and retrieval.

Each component is a `Runnable`, so it works alone or as a node. A provider's SDK, or any other
extra, loads on first use.
"""

from .agents import unfinished as _unfinished  # noqa: F401 (it registers itself with compose)
from .agents.agent import ReActAgent
from .agents.dispatch import Tools
from .agents.endings import Outcome
from .agents.history import Remove, add_messages
from .agents.mcp import mcp_tools
from .agents.summaries import summarize
from .agents.trimming import keep_last, keep_tokens
from .chat import ChatModel, ChatOptions, structured
from .documents import Document
from .errors import LoadError, ModelError, SearchError, SkippedFileWarning
from .ingestion.loading import load_documents
from .ingestion.splitting import Splitter
from .messages import FilePart, ImagePart, Message, TextPart, ToolCall, Usage
from .meter import Meter
from .models.anthropic_chat import AnthropicChat
from .models.openai_chat import OpenAIChat
from .models.scripted import ScriptedChat
from .prompts import ChatTemplate, History
from .rate_limit import RateLimit
from .replies import Reply, text
from .retrieval import RetrieverOptions
from .retrieval.embedders import Embedder
from .retrieval.fusion import fuse_ranks
from .retrieval.index import Added, PostgresIndex, SqliteIndex
from .retrieval.local_embedder import LocalEmbedder
from .retrieval.local_reranker import LocalReranker
from .retrieval.openai_embedder import OpenAIEmbedder
from .tool_results import ToolResult
from .tools import Tool, ToolError, tool
from .tracing import otel_hook

__all__ = [
    "Added",
    "AnthropicChat",
    "ChatModel",
    "ChatOptions",
    "ChatTemplate",
    "Document",
    "Embedder",
    "FilePart",
    "History",
    "ImagePart",
    "LoadError",
    "LocalEmbedder",
    "LocalReranker",
    "Message",
    "Meter",
    "ModelError",
    "OpenAIChat",
    "OpenAIEmbedder",
    "Outcome",
    "PostgresIndex",
    "RateLimit",
    "ReActAgent",
    "Remove",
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
    "ToolResult",
    "Tools",
    "Usage",
    "add_messages",
    "fuse_ranks",
    "keep_last",
    "keep_tokens",
    "load_documents",
    "mcp_tools",
    "otel_hook",
    "structured",
    "summarize",
    "text",
    "tool",
]
