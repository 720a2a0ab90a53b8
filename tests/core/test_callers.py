"""Who shares an allowance."""

import pytest

from paceline import Limiter, Request, Rule

PROXY = "10.0.0.1"
CALLER = "203.0.113.7"


def key(by="ip", ip=None, **request):
    limiter = Limiter("memory://", config={"ip": ip or {}})
    ((stored, _, _),) = limiter.check(Request(**request), Rule("1/day", by=by, name="n")).charges
    return stored


def forwarded(*lines, header="X-Forwarded-For", peer=PROXY, trusted="10.0.0.0/8"):
    ip = {"trusted_proxies": trusted, "header": header}
    return key(ip=ip, peer=peer, headers=[(header, line) for line in lines])


@pytest.mark.parametrize(
    "lines",
    [
        [f"anything, {CALLER}"],
        ["anything", CALLER],
        [f"198.51.100.1, {CALLER}, 10.9.9.9,"],
        [f"{CALLER}:1111"],
        [f"[::ffff:{CALLER}]:2222"],
        ["1.1.1.1," * 100_000 + CALLER],
    ],
    ids=lambda lines: str(lines)[:40],
)
def test_the_caller_is_the_last_hop_that_is_not_a_trusted_proxy(lines):
    assert forwarded(*lines) == key(peer=CALLER)


@pytest.mark.parametrize(
    "line",
    [
        f"for={CALLER}",
        f'for=1.1.1.1, proto=https;For="{CALLER}:80", for=10.2.2.2',
        f'for="1.1.1.1, for={CALLER}',
        f'host="a,for=1.1.1.1";for={CALLER}',
        f'for={CALLER};host="a\\";for=1.1.1.1"',
    ],
)
def test_the_forwarded_header(line):
    assert forwarded(line, header="Forwarded") == key(peer=CALLER)


@pytest.mark.parametrize("junk", ["", "junk", "1.1.1.1, unknown", "1.2.3", "\0", "[", "é" * 10**6])
def test_junk_from_a_proxy_gives_no_fresh_allowance(junk):
    assert forwarded(junk) == key(peer=PROXY)


def test_junk_as_the_peer_is_one_caller():
    assert key(peer="junk") == key(peer="other junk") == key(peer=None)


def test_an_untrusted_peer_cannot_forward(logs):
    assert forwarded("1.1.1.1", peer="8.8.8.8") == key(peer="8.8.8.8")
    assert logs == []


def test_a_forwarding_private_peer_that_is_not_trusted_is_logged_once(logs):
    limiter = Limiter("memory://")
    requests = [Request(peer=PROXY, headers={"X-Forwarded-For": f"1.1.1.{n}"}) for n in range(3)]
    assert [bool(limiter.check(each, "1/day")) for each in requests] == [True, False, False]
    (entry,) = logs
    assert "ip.trusted_proxies" in entry["event"]


def test_ipv6_callers_share_by_prefix():
    assert key(peer="2001:db8::1") == key(peer="2001:DB8:0:0:ffff::2%eth0")
    assert key(peer="2001:db8::1") == forwarded("[2001:db8::1]:443")
    assert key(peer="2001:db8::1") != key(peer="2001:db8:0:1::1")
    exact = {"ipv6_prefix": 128}
    assert key(ip=exact, peer="2001:db8::1") != key(ip=exact, peer="2001:db8::2")


def test_a_mapped_address_is_its_ipv4_caller():
    assert key(peer="::ffff:203.0.113.7") == key(peer="::ffff:cb00:7107") == key(peer=CALLER)
    assert key(peer="::ffff:203.0.113.7") != key(peer="::ffff:203.0.113.8")


def test_a_unix_socket_forwards_only_if_trusted(logs):
    assert forwarded(CALLER, peer=None, trusted="unix") == key(peer=CALLER)
    assert logs == []
    limiter = Limiter("memory://")
    requests = [Request(headers={"X-Forwarded-For": f"1.1.1.{n}"}) for n in range(2)]
    assert [bool(limiter.check(each, "1/day")) for each in requests] == [True, False]
    (entry,) = logs
    assert "'unix'" in entry["event"]


def test_hashed_addresses_depend_on_the_secret():
    one, other = ({"hash_ips": True, "hash_secret": secret} for secret in ("a", "b"))
    keys = [key(ip=one, peer=CALLER), key(ip=other, peer=CALLER), key(ip=one, peer=PROXY)]
    assert len(set(keys)) == 3
    assert CALLER not in keys[0]
    assert keys[0] == key(ip=one, peer=f"::ffff:{CALLER}")


@pytest.mark.parametrize("by", ["header:X-API-Key", lambda request: request.headers["x-api-key"]])
def test_an_api_key_is_in_no_stored_key(by):
    first, second = (key(by, headers={"X-Api-Key": token}) for token in ("hunter2", "hunter3"))
    assert first != second
    assert "hunter" not in first


@pytest.mark.parametrize("by", ["user", "route", "header:a", "path:id", lambda request: None])
def test_a_resolver_with_no_answer_falls_back_to_the_address(by):
    assert key(by, peer=CALLER) == key(peer=CALLER)


def test_global_is_everyone():
    assert key("global", peer=CALLER) == key("global", peer=PROXY, user="ada")


def test_a_user_named_like_an_address_is_not_that_address():
    assert key("user", user=CALLER) != key("user", peer=CALLER)


def test_user_zero_is_a_user():
    assert key("user", user=0, peer=CALLER) == key("user", user=0, peer=PROXY)


def test_an_object_is_not_taken_for_an_id():
    with pytest.raises(TypeError, match="a str, an int or a UUID"):
        key("user", user=object())


def test_different_callers_never_share_a_key_and_keys_stay_short():
    long = "x" * 2**20
    texts = [
        "a",
        "a+",
        "+user/1/a",
        "a+user/1/a",
        "{a}",
        "a\n",
        "\ud800",
        "\udc00",
        long,
        long + "y",
    ]
    keys = [key("path:p+user", path_params={"p": p}, user=user) for p in texts for user in texts]
    assert len(set(keys)) == len(texts) ** 2
    assert max(map(len, keys)) < 100
