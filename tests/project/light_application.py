"""Uses `unstale-cache` as an application would. `test_install.py` runs it with a Redis's URL."""

import asyncio
import sys
from itertools import count

from unstale import AsyncCache, Cache


async def read_async(url):
    async with AsyncCache(url, budget=None) as cache:
        return await cache.get("k", int, tags=["t"])


url, load = sys.argv[1], count(1).__next__
with Cache(url, budget=None) as cache:
    seen = [cache.get("k", load, tags=["t"]), asyncio.run(read_async(url))]
    seen += [cache.invalidate(tags=["t"]), cache.get("k", load, tags=["t"])]
print(*seen)
