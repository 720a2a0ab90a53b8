"""Short ways to call an app."""


def statuses(client, *calls, **keywords):
    """Make calls such as `/path` or `POST /path`."""
    split = (call.rpartition(" ") for call in calls)
    return [client.request(m or "GET", path, **keywords).status_code for m, _, path in split]


def calls_by(client, *users, path="/"):
    """Make a call as each user. None is an anonymous caller."""
    return [client.get(path, headers={"User": user} if user else {}).status_code for user in users]


def remaining(response):
    return int(response.headers["X-RateLimit-Remaining"])
