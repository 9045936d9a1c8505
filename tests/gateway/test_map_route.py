"""`POST /v1/map`."""

import json


def test_items_come_back_as_one_document(http):
    code = "if (!params.a) throw new Error('no'); console.log('hi'); return params.a + params.b"
    request = {"code": code, "inputs": {"b": 1}, "items": [{"inputs": {"a": 41}}, {}], "concurrency": 1}
    answer = http.post("/v1/map", json=request).json()
    first, second = answer["items"]
    assert (first["index"], first["result"], first["stdout"]) == (0, 42, "hi\n")
    assert (second["index"], second["status"], answer["error"]) == (1, "failed", None)


def test_events_have_a_large_result_in_place_and_end_with_done(http):
    request = {"code": "return 'x'.repeat(params.n)", "source": {"list": [2**21], "input": "n"}}
    text = http.post("/v1/map", json=request, headers={"accept": "text/event-stream"}).text
    item, done = (each for each in text.split("\n\n") if each.startswith("event:"))
    assert json.loads(item.removeprefix("event: item\ndata: "))["result"] == "x" * 2**21
    assert done == 'event: done\ndata: {"item_count":1}'


def test_a_refused_map_is_an_error_response(http):
    assert http.post("/v1/map", json={"code": "1"}).status_code == 400
    assert http.post("/v1/map", json={"code": "1", "source": {"table": {"name": "none"}}}).status_code == 404
