"""The gateway has no tokenizer, and cannot wait for an engine's. So it estimates a prompt's tokens.

    text          counts the things in a text that tokenizers make tokens of
    calibration   asks an engine's /tokenize what those things, a message and a tool cost with its model
    segments      reads each message once, into hashes and token counts
    prefixes      remembers served prompts, with the engines' exact counts

No client's traffic changes the costs. A client's counts apply only to prompts that begin with its own.
"""
