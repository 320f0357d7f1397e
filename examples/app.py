"""The tutorials' application. It calls OPENAI_BASE_URL, and knows nothing of modeltap."""

import os

from openai import OpenAI

# An explicit base URL and a placeholder key keep the example from calling the real provider.
with OpenAI(base_url=os.environ["OPENAI_BASE_URL"], api_key="none") as client:
    for order_number in range(60):
        client.chat.completions.create(
            model="helpdesk",
            messages=[{"role": "user", "content": f"Where is order {order_number}?"}],
        )
