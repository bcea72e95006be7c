"""The floor for deliveries: aiohttp and gidgethub, verifying each and storing nothing."""

import sys

from aiohttp import web
from gidgethub import sansio


async def receive(request):
    sansio.Event.from_http(request.headers, await request.read(), secret=sys.argv[2])
    return web.Response(status=202)


app = web.Application()
app.add_routes([web.post("/webhook", receive)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=lambda _: print("ready", flush=True))
