"""An application that mounts graphs, and stops their runs as the manual says."""

import sys

import uvicorn
from command_graphs import line
from fastapi import FastAPI

from edgewise.serve import create_app, shut_down

api = create_app({"line": line})
site = FastAPI()
site.mount("/ai", api)


class Server(uvicorn.Server):
    async def shutdown(self, sockets=None):
        for listener in self.servers:
            listener.close()
        await shut_down(api, grace=25)
        await super().shutdown(sockets)


Server(uvicorn.Config(site, port=int(sys.argv[1]), timeout_graceful_shutdown=3)).run()
