"""The route /tokenize, which is the same on both engines."""

from agents.emulator.apis.chat import chat_conversation
from agents.emulator.request import Json
from agents.emulator.tokens import token_ids


def tokenize(body: Json, max_model_len: int) -> Json:
    text = chat_conversation(body).prompt() if "messages" in body else body["prompt"].encode()
    tokens = token_ids(text)
    return {"count": len(tokens), "max_model_len": max_model_len, "tokens": tokens}
