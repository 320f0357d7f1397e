"""What the guard needs beyond `dialects.apis`: a request's full history, and a replacement answer.

Requests are decoded into typed structs. Responses are edited as plain JSON objects, because a
replacement must preserve the fields that modeltap does not know.
"""

from modeltap.dialects.conversations import anthropic, gemini, openai_chat, openai_responses

# By dialect name.
APIS = {
    "anthropic-messages": anthropic.API,
    "openai-chat": openai_chat.API,
    "openai-responses": openai_responses.API,
    "gemini": gemini.API,
}
