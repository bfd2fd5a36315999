"""An agent that calls each provider's own SDK, streamed and not, with nothing but its environment."""

import os

import anthropic
import openai
from google import genai

HELLO = [{"role": "user", "content": "Hello"}]


def from_openai(model):
    client = openai.OpenAI()
    yield client.chat.completions.create(model=model, messages=HELLO).choices[0].message.content
    chunks = client.chat.completions.create(model=model, messages=HELLO, stream=True)
    yield "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    yield client.responses.create(model=model, input="Hello").output_text
    with client.responses.stream(model=model, input="Hello") as events:
        yield events.get_final_response().output_text


def from_anthropic(model):
    client = anthropic.Anthropic()
    yield client.messages.create(model=model, messages=HELLO, max_tokens=99).content[0].text
    with client.messages.stream(model=model, messages=HELLO, max_tokens=99) as events:
        yield "".join(events.text_stream)


def from_gemini(model):
    client = genai.Client()
    yield client.models.generate_content(model=model, contents="Hello").text
    chunks = client.models.generate_content_stream(model=model, contents="Hello")
    yield "".join(chunk.text or "" for chunk in chunks)


if __name__ == "__main__":
    answers = {
        *from_openai(os.environ["AGENTBENCH_MODEL_OPENAI"]),
        *from_anthropic(os.environ["AGENTBENCH_MODEL_ANTHROPIC"]),
        *from_gemini(os.environ["AGENTBENCH_MODEL_GEMINI"]),
    }
    print(*answers)
