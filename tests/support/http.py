"""Short ways to call an app."""


def statuses(client, *calls, **keywords):
    """Make calls such as `/path` or `POST /path`."""
    split = (call.rpartition(" ") for call in calls)
    return [client.request(m or "GET", path, **keywords).status_code for m, _, path in split]


def remaining(response):
    return int(response.headers["X-RateLimit-Remaining"])
