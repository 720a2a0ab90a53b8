"""Each setup yields its URL and the troubles to cause. A trouble ends with the servers whole."""

import time
from contextlib import contextmanager, suppress
from functools import partial

import redis

from tests.support.fleets import Cluster, Watched
from tests.support.servers import RedisServer, free_port, wait_until


def restart(server):
    server.stop()
    time.sleep(0.7)
    server.start()


def freeze(server, seconds=0.8):
    with server.frozen():
        time.sleep(seconds)


@contextmanager
def standalone():
    with RedisServer() as server:

        def demote():
            server.admin.replicaof("127.0.0.1", free_port())
            time.sleep(0.7)
            server.admin.replicaof("NO", "ONE")

        yield server.start().url, [partial(restart, server), partial(freeze, server), demote]


@contextmanager
def sentinel():
    with Watched() as watched:

        def one_follows_the_other():
            with suppress(redis.ConnectionError):
                roles = {
                    each.admin.info()["role"]: each for each in (watched.primary, watched.replica)
                }
                if (
                    len(roles) == 2
                    and roles["slave"].admin.info().get("master_link_status") == "up"
                ):
                    watched.primary, watched.replica = roles["master"], roles["slave"]
                    return True
            return False

        def then_settle(trouble):
            trouble()
            wait_until(one_follows_the_other, 60)

        troubles = [
            watched.promote_the_replica,
            lambda: freeze(watched.primary, 1.5),
            lambda: restart(watched.sentinels[0]),
        ]
        yield watched.start().url, [partial(then_settle, trouble) for trouble in troubles]


@contextmanager
def cluster():
    with Cluster() as fleet:
        nodes = fleet.start().nodes
        pair = [nodes[0], fleet.add_replica(nodes[0])]

        def demote():
            pair.reverse()
            wait_until(lambda: pair[0].admin.info().get("master_link_status") == "up")
            pair[0].admin.execute_command("CLUSTER", "FAILOVER")
            wait_until(lambda: pair[0].admin.info()["role"] == "master")

        yield fleet.url, [partial(restart, nodes[1]), partial(freeze, nodes[2]), demote]


SETUPS = {"standalone": standalone, "sentinel": sentinel, "cluster": cluster}
