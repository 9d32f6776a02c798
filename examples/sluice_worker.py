"""Sluice's worker protocol, for any async handler. Needs `pip install nats-py`."""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

import nats
from nats.aio.msg import Msg

Json = dict[str, Any]


async def serve(subject: str, handle: Callable[[Json], Awaitable[Json]], limit: int = 64) -> None:
    """Replies to each job with what `handle` returns, and cancels it if the job is withdrawn."""
    broker = await nats.connect(
        os.environ.get("NATS_URL", "nats://127.0.0.1:4222"), max_reconnect_attempts=-1
    )
    running: set[asyncio.Task[None]] = set()

    async def still_wanted(offer: Msg) -> bool:
        try:
            answer = await broker.request(offer.reply, b'{"status":"working"}', timeout=2)
        except nats.errors.Error:
            return False
        return bool(json.loads(answer.data).get("ok"))

    async def work(offer: Msg) -> None:
        # The broker has checked the subject. Anyone can write any body, and name any reply subject.
        namespace, agent, server = offer.subject.split(".")[-3:]
        if not offer.reply.startswith(f"sluice.reply.{namespace}.{agent}."):
            return
        # Asking first means that no money is spent on a job that has already ended.
        if not await still_wanted(offer):
            return
        job = json.loads(offer.data) | {"namespace": namespace, "agent": agent, "server": server}
        reply = asyncio.ensure_future(handle(job))
        while not (await asyncio.wait([reply], timeout=2))[0]:
            if not await still_wanted(offer):
                reply.cancel()
                return
        if error := reply.exception():
            # Only its type, since its text may quote the prompt. The sidecar refuses the request.
            logging.error("job %s failed with %s", job["id"], type(error).__name__)
        await broker.publish(
            offer.reply, json.dumps({"error": "failed"} if error else reply.result()).encode()
        )

    async def take(offer: Msg) -> None:
        if len(running) >= limit:
            await broker.publish(offer.reply, b'{"status":"busy"}')
            return
        task = asyncio.create_task(work(offer))
        running.add(task)
        task.add_done_callback(running.discard)

    await broker.subscribe(subject, queue="sluice", cb=take)
    await broker.flush()
    print(f"serving {subject}", flush=True)
    await asyncio.Event().wait()


def text_blocks(request: Json) -> list[Json]:
    """The text blocks of a job's request. A message holds one block, or a list of them."""
    contents = [message["content"] for message in request["messages"]]
    blocks = [
        block
        for content in contents
        for block in (content if isinstance(content, list) else [content])
    ]
    return [block for block in blocks if block["type"] == "text"]
