"""Sluice's worker protocol, for any handler. Needs `pip install nats-py`."""

import asyncio
import inspect
import json
import logging
import os
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import nats
from nats.aio.msg import Msg

Json = dict[str, Any]
Handler = Callable[[Json], Json | Awaitable[Json]]


async def serve(subject: str, handle: Handler, limit: int = 64) -> None:
    """Replies to each job with what `handle` returns. An async one is cancelled with its job."""

    async def report(error: Exception) -> None:
        logging.error("NATS (see NATS_URL): %s", error)

    url = os.environ.get("NATS_URL", "nats://127.0.0.1:4222")
    broker = await nats.connect(url, max_reconnect_attempts=-1, error_cb=report)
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
        reply = asyncio.create_task(reply_to(job, handle))
        while not (await asyncio.wait([reply], timeout=2))[0]:
            if not await still_wanted(offer):
                reply.cancel()
                return
        await broker.publish(offer.reply, reply.result())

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


async def reply_to(job: Json, handle: Handler) -> bytes:
    try:
        # In a thread, since a plain function would hold up the other jobs.
        result = await asyncio.to_thread(handle, job)
        reply = await result if inspect.isawaitable(result) else result
        if "stage" in job and (reply or {}).get("decision") not in ("allow", "deny", "escalate"):
            logging.error('job %s: "decision" must be "allow", "deny" or "escalate"', job["id"])
        return json.dumps(reply).encode()
    except Exception as error:
        # Not its text, which may quote the prompt. The sidecar refuses the request.
        where = "".join(traceback.format_tb(error.__traceback__, limit=-1)).rstrip()
        logging.error("job %s failed with %s in\n%s", job["id"], type(error).__name__, where)
        return b'{"error":"failed"}'


def text_blocks(request: Json) -> list[Json]:
    """The text blocks of a job's request. A message holds one block, or a list of them."""
    contents = [message["content"] for message in request["messages"]]
    blocks = [
        block
        for content in contents
        for block in (content if isinstance(content, list) else [content])
    ]
    return [block for block in blocks if block["type"] == "text"]
