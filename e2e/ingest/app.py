"""app.py MODEL PROMPT...: calls the `openai` SDK, instrumented as the OTEL_* variables say."""

import sys
from contextlib import suppress

from openai import InternalServerError, OpenAI
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk._configuration import _OTelSDKConfigurator

if __name__ == "__main__":
    _OTelSDKConfigurator().configure()  # as `opentelemetry-instrument` does
    OpenAIInstrumentor().instrument()
    model, *prompts = sys.argv[1:]
    client = OpenAI(max_retries=0)
    for index, prompt in enumerate(prompts):
        with suppress(InternalServerError):
            messages = [{"role": "user", "content": prompt}]
            stream = bool(index % 2)
            list(client.chat.completions.create(model=model, messages=messages, stream=stream))
