"""An approver named `house-rules`: denies prompts about passwords, and hides email addresses."""

import asyncio
import re

from sluice_worker import Json, serve, text_blocks

EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})+")


async def review(job: Json) -> Json:
    request = job["request"]
    blocks = text_blocks(request)
    texts = [request.get("systemPrompt", ""), *(block["text"] for block in blocks)]
    if any("password" in text.lower() for text in texts):
        return {"decision": "deny", "reason": "prompts may not mention passwords"}
    if not any(EMAIL.search(text) for text in texts):
        return {"decision": "allow"}
    request["systemPrompt"] = EMAIL.sub("[email]", texts[0])
    for block in blocks:
        block["text"] = EMAIL.sub("[email]", block["text"])
    return {"decision": "allow", "request": request}


if __name__ == "__main__":
    asyncio.run(serve("sluice.review.house-rules.>", review))
