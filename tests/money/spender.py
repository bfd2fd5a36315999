"""An agent that makes ROUNDS rounds of WIDTH requests at once. At an error, it exits with the code EXIT."""

import http.client
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit


def ask(_):
    body = {
        "model": os.environ["AGENTBENCH_MODEL"],
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 1000,
    }
    connection = http.client.HTTPConnection(urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    response = connection.getresponse()
    print(response.read().decode(), file=sys.stderr)
    return response.status == 200


if __name__ == "__main__":
    width, rounds = int(os.environ.get("WIDTH", 1)), int(os.environ.get("ROUNDS", 1))
    with ThreadPoolExecutor(width) as pool:
        answered = all(all(list(pool.map(ask, range(width)))) for _ in range(rounds))
    print("yes")
    sys.exit(0 if answered else int(os.environ.get("EXIT", 1)))
