"""The example model worker, with a model that takes longer than a sidecar bears silence."""

import asyncio
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

from model_worker import complete
from sluice_worker import serve


async def slowly(job):
    print("started", flush=True)
    try:
        await asyncio.sleep(9)
    except asyncio.CancelledError:
        print("cancelled", flush=True)
        raise
    print("finished", flush=True)
    return await complete(job)


asyncio.run(serve("sluice.model.mine.>", slowly))
