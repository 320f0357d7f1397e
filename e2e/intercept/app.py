"""An application with no modeltap configuration: `app.py LLM_URL OTHER_URL MARKER`.

It makes each call without and with streaming, and prints a JSON line for each chunk on arrival.
"""

import json
import sys
import urllib.request
from collections.abc import Iterator

import boto3
from anthropic import Anthropic
from openai import OpenAI


def call_openai(url: str, marker: str) -> Iterator[str]:
    client = OpenAI(base_url=f"{url}/v1", api_key=f"key-{marker}", max_retries=0)
    request = {"model": "alias", "messages": [{"role": "user", "content": marker}]}
    yield client.chat.completions.create(**request).choices[0].message.content
    for chunk in client.chat.completions.create(**request, stream=True):
        yield chunk.choices[0].delta.content


def call_anthropic(url: str, marker: str) -> Iterator[str]:
    client = Anthropic(base_url=url, api_key=f"key-{marker}", max_retries=0)
    request = {"model": "alias", "max_tokens": 9, "messages": [{"role": "user", "content": marker}]}
    yield client.messages.create(**request).content[0].text
    for event in client.messages.create(**request, stream=True):
        if event.type == "content_block_delta":
            yield event.delta.text


def call_bedrock(url: str, marker: str) -> Iterator[str]:
    client = boto3.client("bedrock-runtime", endpoint_url=url)
    # The colon is escaped in the path, which the signature covers.
    request = {"modelId": "alias:0", "messages": [{"role": "user", "content": [{"text": marker}]}]}
    yield client.converse(**request)["output"]["message"]["content"][0]["text"]
    for event in client.converse_stream(**request)["stream"]:
        if delta := event.get("contentBlockDelta"):
            yield delta["delta"]["text"]


def main(llm: str, other: str, marker: str) -> None:
    callers = {"openai": call_openai, "anthropic": call_anthropic, "bedrock": call_bedrock}
    for sdk, call_sdk in callers.items():
        for text in filter(None, call_sdk(llm, marker)):
            print(json.dumps([sdk, text]), flush=True)
    with urllib.request.urlopen(other) as response:
        print(json.dumps(["other", response.read().decode()]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
