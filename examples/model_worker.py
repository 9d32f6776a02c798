"""A worker for the model `mine` (`provider: external`). Put your own model call in `complete`."""

import asyncio

from sluice_worker import Json, serve, text_blocks


async def complete(job: Json) -> Json:
    # No model: it shouts the last message back, and counts each word as a token.
    words = text_blocks(job["request"])[-1]["text"].split()
    kept = words[: job["request"]["maxTokens"]]
    return {
        "answer": {
            "role": "assistant",
            "content": {"type": "text", "text": " ".join(kept).upper()},
            "model": "shouter",
            "stopReason": "endTurn" if kept == words else "maxTokens",
        },
        "usage": {"inputTokens": len(words), "outputTokens": len(kept)},
    }


if __name__ == "__main__":
    asyncio.run(serve("sluice.model.mine.>", complete))
