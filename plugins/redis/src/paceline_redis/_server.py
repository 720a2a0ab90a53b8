"""One Redis server, as threads and event loops reach it."""

from ._endpoint import Endpoint
from ._loops import Loops
from ._pool import Pool
from ._script import Script


class Server:
    def __init__(self, endpoint: Endpoint, script: Script) -> None:
        self.pool = Pool(endpoint, script)
        self.loops = Loops(endpoint, script)

    async def aclose(self) -> None:
        self.pool.close()
        if batcher := self.loops.current():
            await batcher.close()
