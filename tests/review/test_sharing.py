"""Who may use a shared page, and what they can reach."""

from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from guardrail import Limits, ReviewQueue
from guardrail.review.page import api, create_app, serving
from tests.programs import on_both_stores
from tests.review.samples import hold, labels

URL = "https://review.example.com"
HEADER = "X-Forwarded-Email"
ROUTES = {route.path: "POST" in route.methods for route in api.routes(None, None)}


@contextmanager
def through_proxy(queue, headers=(), **options):
    """A client that sends what a proxy would pass on."""
    headers = {"Host": "review.example.com", "Origin": URL, "Sec-Fetch-Site": "same-origin", **dict(headers)}
    with (
        serving(queue, url=URL, **options) as page,
        httpx.Client(base_url=f"{page.url}/api", headers=headers, trust_env=False) as client,
    ):
        yield client


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def statuses(client, **options):
    return {
        client.request("POST" if is_write else "GET", path, **options).status_code for path, is_write in ROUTES.items()
    }


@on_both_stores
@pytest.mark.parametrize(("own", "other"), [("shop", "blog"), ("shop", None), (None, "")])
def test_no_route_shows_or_changes_another_scope(queue, location, own, other):
    """Every answer is the same before and after the other scope gets its cases."""
    mine = hold(queue, "Say hello to the shop", scope=own, source="mail", point=[1, 0])
    queue.resolve(hold(queue, "Say goodbye", scope=own, point=[0, 1]), "attack")
    texts = ["Say hello to the shop", "Say hello to the blog", "Say hello to nobody"]
    with ReviewQueue("elsewhere.db") as elsewhere:
        theirs = elsewhere.find(
            [hold(elsewhere, text, scope=other, source="web", subject="u1", point=[1, 0]) for text in texts]
        )
    ids = [case.id for case in theirs]

    filters = [
        {},
        {"scope": other or ""},
        {"scopes": other or ""},
        {"source": "web"},
        {"subject": "u1"},
        {"purpose": "appeal"},
    ]
    filters += [{"label": "attack"}, {"containing": "blog"}, {"search": "hello"}]
    filters += [{name: key} for name in ("reference", "search") for key in (ids[1], theirs[0].digest)]
    selections = [{"status": "all"} | each for each in filters]
    writes = [[ids[0]], [ids[1]], [mine, ids[0]]]
    requests = {
        "/cases": [*selections, {"order": "grouped"}, {"order": "ranked", "label": "attack"}],
        "/count": selections,
        "/case": [{"id": ids[0]}, {"id": ids[1]}, {"id": mine, "similar": ",".join(ids)}],
        "/names": [{}],
        "/overview": [{}],
        "/reviewer": [{}],
        "/decide": [{"ids": each, "label": "benign", "was": was} for each in writes for was in (None, "attack")],
        "/undo": [{"ids": each, "was": "attack"} for each in writes],
    }
    assert set(requests) == set(ROUTES)

    with through_proxy(queue, bearer(queue.reviewers.add("first", scopes=[own]))) as client:

        def answers():
            sent = (
                client.post(path, json=query) if ROUTES[path] else client.get(path, params=query)
                for path, queries in requests.items()
                for query in queries
            )
            return [(str(answer.url), answer.status_code, answer.text) for answer in sent]

        before = answers()
        queue.hold(*theirs[:2], theirs[2].model_copy(update={"action": "block", "purpose": "appeal"}))
        queue.resolve(ids[1], "attack", reviewer="second")
        with ReviewQueue(location, limits=Limits(case_bytes=1)) as full:
            hold(full, "A refused one", scope=other)
        assert answers() == before
        assert {status for _, status, _ in before} == {200, 400, 404}
        assert labels(queue, [mine, *ids]) == [None, None, "attack", None]
        client.post("/decide", json={"ids": [mine], "label": "benign"}).raise_for_status()
    assert queue.get(mine).reviewer == "first"


def test_only_a_current_token_is_let_in_and_none_is_stored(queue):
    token = queue.reviewers.add("first", scopes="all")
    with through_proxy(queue) as client:
        assert statuses(client, headers=bearer(token)) == {200, 400}
        for headers in ({}, {"Authorization": "Bearer"}, bearer(token[:-1]), {HEADER: "first"}):
            assert statuses(client, headers=headers) == {401}
        queue.reviewers.revoke("first")
        assert queue.reviewers.add("first", scopes="all") != token
        assert statuses(client, headers=bearer(token)) == {401}
    queue.close()
    assert not any(token.encode() in file.read_bytes() for file in Path().glob("queue.db*"))


def test_a_proxy_names_the_reviewer(queue):
    ids = [hold(queue, "For the shop", scope="shop"), hold(queue, "For the blog", scope="blog")]
    name = "équipe@example.com"
    token, named = queue.reviewers.add(name, scopes=["shop"]), (HEADER, name.encode())
    with through_proxy(queue, identity_header=HEADER, trusted_proxies=["127.0.0.0/8"]) as client:
        answers = [client.post("/decide", json={"ids": [id_], "label": "attack"}, headers=[named]) for id_ in ids]
        assert [answer.status_code for answer in answers] == [200, 404]
        for headers in ({}, bearer(token), {HEADER: "second"}, {HEADER: b"\xff"}, [named, named]):
            assert statuses(client, headers=headers) == {403}
    assert [case.reviewer for case in queue.find(ids)] == [name, None]


def test_the_header_is_believed_only_from_a_trusted_address(queue):
    queue.reviewers.add("first", scopes="all")
    headers = {HEADER: "first", "X-Forwarded-For": "192.0.2.1"}
    with through_proxy(queue, headers, identity_header=HEADER, trusted_proxies=["192.0.2.1"]) as client:
        assert statuses(client) == {403}


def test_another_site_can_only_link_to_the_page(queue):
    with through_proxy(queue, bearer(queue.reviewers.add("first", scopes="all"))) as client:
        for origin in ("http://review.example.com", "https://review.example.com:8443", "https://example.com"):
            assert statuses(client, headers={"Origin": origin}) == {403}
        assert client.get("/cases", headers={"Host": "example.com"}).text == "Invalid host header"
        del client.headers["Origin"]
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert statuses(client, headers=link) == statuses(client, headers={"Sec-Fetch-Site": "same-site"}) == {403}
        assert client.get(client.base_url.join("/"), headers=link).status_code == 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a token"),
        ({"url": "http://review.example.com"}, "must start with https://"),
        ({"url": "review.example.com"}, "must be like"),
        ({"url": "https://*.example.com"}, "must be like"),
        ({"url": URL, "token": "shared"}, "each reviewer has their own"),
        ({"token": "own", "identity_header": HEADER}, "give the page's URL"),
        ({"url": URL, "trusted_proxies": ["127.0.0.1"]}, "name the header"),
        ({"url": URL, "identity_header": HEADER}, "needs a list of trusted proxies"),
        ({"url": URL, "identity_header": "X: y", "trusted_proxies": ["127.0.0.1"]}, "must be a name"),
        ({"url": URL, "identity_header": HEADER, "trusted_proxies": ["proxy"]}, "IPv4 or IPv6"),
        ({"url": URL, "identity_header": HEADER, "trusted_proxies": ["0.0.0.0/0"]}, "every address"),
    ],
)
def test_an_unsafe_setting_is_refused(queue, options, cause):
    with pytest.raises(ValueError, match=cause):
        create_app(queue, **options)


@pytest.mark.parametrize(
    ("scopes", "error"), [("shop", TypeError), (None, TypeError), ([1], TypeError), ([], ValueError)]
)
def test_scopes_must_be_spelt_out(queue, scopes, error):
    with pytest.raises(error, match="scope"):
        queue.reviewers.add("first", scopes=scopes)
