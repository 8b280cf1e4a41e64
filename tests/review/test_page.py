import logging

import httpx
import pytest

from guardrail.review.page import serving
from tests.programs import on_both_stores
from tests.review.samples import HOSTILE, hold, hold_group, hold_singles, labels


@pytest.fixture
def client(queue):
    with serving(queue, reviewer="tester") as page:
        headers = {"Authorization": f"Bearer {page.token}"}
        with httpx.Client(base_url=page.url, headers=headers, trust_env=False) as client:
            yield client


@on_both_stores
def test_a_group_is_listed_decided_ranked_and_undone(queue, client):
    ids = hold_group(queue, 3)
    [row] = client.get("/api/cases?order=grouped").json()["rows"]
    assert [row["summary"]["id"], *row["similar"]] == ids
    client.post("/api/decide", json={"ids": ids[:2], "label": "attack"}).raise_for_status()
    assert labels(queue, ids) == ["attack", "attack", None]
    assert queue.get(ids[0]).reviewer == "tester"
    assert [row["centrality"] for row in client.get("/api/cases?order=ranked&label=attack").json()["rows"]] == [0, 0]
    client.post("/api/undo", json={"ids": ids[:2], "was": "attack"}).raise_for_status()
    assert labels(queue, ids) == [None] * 3


def test_a_colleagues_decision_is_not_overruled_unawares(queue, client):
    ids = hold_group(queue, 2)
    queue.resolve(ids[1], "attack")
    assert client.post("/api/decide", json={"ids": ids, "label": "benign"}).status_code == 409
    assert client.post("/api/undo", json={"ids": ids[1:], "was": "benign"}).status_code == 409
    assert labels(queue, ids) == [None, "attack"]


def test_pages_cover_the_list(queue, client):
    ids = hold_singles(queue, 52)
    first = client.get("/api/cases").json()
    second = client.get("/api/cases", params={"offset": first["next"]}).json()
    assert [row["summary"]["id"] for row in first["rows"] + second["rows"]] == ids
    assert (second["total"], second["previous"], second["next"]) == (52, 0, None)


def test_only_the_token_from_the_pages_own_origin_is_let_in(queue, client, caplog):
    caplog.set_level(logging.DEBUG, "uvicorn")
    ids = hold_singles(queue, 1)
    refusals = [
        ({"Authorization": ""}, 401),
        ({"Authorization": b"Bearer \xff"}, 401),
        ({"Host": "example.test"}, 400),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ]
    for headers, status in refusals:
        assert client.get("/api/cases", headers=headers).status_code == status
        assert client.post("/api/decide", json={"ids": ids, "label": "benign"}, headers=headers).status_code == status
    assert labels(queue, ids) == [None]
    assert client.headers["Authorization"].split()[1] not in caplog.text
    headers = client.get("/").headers
    assert "require-trusted-types-for 'script'" in headers["Content-Security-Policy"]
    assert "Set-Cookie" not in headers


def test_a_bad_request_names_its_cause(queue, client):
    assert client.get("/api/cases?zone=nowhere").text.startswith("zone: ")
    assert client.get("/api/cases?offset=-1").status_code == 400
    assert client.get("/api/case?id=%00").status_code == 404
    assert client.post("/api/decide", content=b"\xff").status_code == 400
    assert client.post("/api/decide", json={"ids": [], "label": "benign"}).status_code == 400
    queue.close()
    assert client.get("/api/cases").status_code == 503
    assert "has been closed" in client.get("/api/overview").json()["health"]["problem"]


def test_every_stored_field_is_made_visible(queue, client):
    id_ = hold(queue, HOSTILE, **dict.fromkeys(["source", "scope", "subject", "thread", "run"], HOSTILE))
    queue.resolve(id_, "benign", reviewer=HOSTILE)
    answer = client.get("/api/case", params={"id": id_}).text
    assert answer.count("<U+001B>[2J<4 invisible>") == 8
    assert answer.isascii()
