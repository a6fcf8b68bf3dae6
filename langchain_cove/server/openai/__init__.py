"""OpenAI's Chat Completions and Models APIs, answered by `VerifiedChatModel`."""
