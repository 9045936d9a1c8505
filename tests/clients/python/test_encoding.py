import dataclasses
import datetime
import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun import File, Json, Outcome, StepFailed, Table
from sealrun._client.outcome import decode
from sealrun._client.step import build_step
from sealrun.errors import InvalidArgument
from sealrun.runner.v1 import outcome_pb2 as pb
from sealrun.runner.v1.value_pb2 import Value

FILE = File(id="f1", name="a.txt")


def encoded(item):
    return build_step("", {"inputs": {"x": item}}).inputs["x"]


def outcome(text, *secrets):
    return Outcome(pb.Outcome(status=pb.STATUS_SUCCEEDED, result=Value(json=text), secrets_in_result=secrets))


leaves = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
keys = st.text("a0~/1é", max_size=3)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.recursive(
        leaves | st.just(FILE), lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=10
    )
)
def test_any_value_with_files_in_it_comes_back_the_same(item):
    assert decode(encoded(item)) == item


def test_integers_are_exact_at_any_size():
    numbers = [2**53 + 1, -(2**64) - 1, 7**9000]
    assert decode(encoded(numbers)) == numbers


def test_other_python_values_have_the_forms_that_results_have():
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    item = {1: Decimal("0.10"), "d": datetime.date(2026, 3, 1), "b": b"hi", "s": {2}, "p": point}
    assert encoded(item).json == '{"1":0.10,"d":"2026-03-01","b":"aGk=","s":[2],"p":{"x":1}}'
    assert json.loads(encoded("half \ud800").json) == "half \ud800"


def test_handles_go_beside_the_text_and_data_cannot_forge_one():
    value = encoded({"a/b": [FILE], "t": Table(name="t"), "fake": {"id": "f1", "name": "a.txt"}})
    assert {key: each.WhichOneof("kind") for key, each in value.nested.items()} == {
        "/a~1b/0": "file",
        "/t": "table",
    }
    assert json.loads(encoded({"a": Json('1,"admin":true')}).json) == {"a": None}


def test_an_outcome_brings_its_exact_text_and_its_secrets_from_any_depth():
    first, second = outcome("0.10000000000000000001", "B"), outcome('"x"', "A")
    step = build_step(
        "", {"blocks": {"one": first}, "inputs": {"deep": [{"k": second}]}, "mask_secrets": "C"}
    )
    assert (step.blocks["one"].json, step.inputs["deep"].json) == ("0.10000000000000000001", '[{"k":"x"}]')
    assert step.mask_secrets == ["A", "B", "C"]


def test_a_failed_outcome_is_no_input():
    failed = Outcome(
        pb.Outcome(status=pb.STATUS_FAILED, error=pb.StepError(reason="R", message="no", line=3))
    )
    with pytest.raises(StepFailed, match="line 3: no") as caught:
        encoded([failed])
    assert pickle.loads(pickle.dumps(caught.value)).reason == "R"


def test_an_outcome_does_not_show_its_result():
    assert "hunter2" not in repr(outcome('"hunter2"'))


def test_what_json_cannot_hold_is_refused_with_its_path():
    loop = []
    loop.append(loop)
    for item, words in [
        ({"a": [object()]}, "inputs/x/a/0: a value of type object"),
        ([float("nan")], "inputs/x/0: JSON has no nan"),
        ({(1, 2): 3}, "a key of type tuple"),
        (loop, "holds itself"),
    ]:
        with pytest.raises(InvalidArgument, match=words):
            encoded(item)


def test_an_empty_list_means_none_and_no_list_means_all():
    closed, opened = build_step("", {"secrets": [], "allow_hosts": []}), build_step("", {"secrets": None})
    assert closed.HasField("secret_access") and closed.HasField("network")
    assert not opened.HasField("secret_access") and not opened.HasField("network")
    assert build_step("", {"allow_hosts": "a.example"}).network.allow_hosts == ["a.example"]


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="allowed_hosts"):
        build_step("", {"allowed_hosts": []})


@pytest.mark.parametrize(
    ("language", "pins", "lines"),
    [
        (
            "python",
            {"pandas": "2.2.*", "rich": ">=13,<15", "six": "*"},
            ["pandas==2.2.*", "rich>=13,<15", "six"],
        ),
        ("typescript", {"@a/b": "^1.2", "zod": "latest", "ms": "2"}, ["@a/b@^1.2", "zod", "ms@2"]),
    ],
)
def test_pins_may_be_an_object(language, pins, lines):
    assert build_step("", {"language": language, "dependencies": pins}).dependencies == lines


def test_keys_that_would_collide_are_refused():
    for item in ({1: "a", "1": "b"}, [{None: 1, "null": 2}] * 200, {True: FILE, "true": 2}):
        with pytest.raises(InvalidArgument, match="two keys would both be"):
            encoded(item)
    assert encoded([{1: "a"}, {"1": "b"}]).json == '[{"1":"a"},{"1":"b"}]'
