"""Coding agents that hold a tool-using conversation through an API's official client."""

from benchmarks.real.conversations.base import Conversation
from benchmarks.real.conversations.chat import ChatConversation
from benchmarks.real.conversations.messages import MessagesConversation
from benchmarks.real.conversations.responses import ResponsesConversation

CONVERSATIONS: dict[str, type[Conversation]] = {
    "chat": ChatConversation,
    "messages": MessagesConversation,
    "responses": ResponsesConversation,
}
