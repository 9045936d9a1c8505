import shlex

import pytest

from sealrun import errors
from tests.runner.tools.model import Raw, Says


def submits(code, kind="number", **fields):
    parameters = {"type": "object", "properties": {"n": {"type": kind}}}
    draft = {"name": "double", "description": "Doubles.", "parameters": parameters, "code": code}
    return Says(calls=[("submit_tool", draft)], **fields)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_faults_go_back_to_the_model_and_nothing_is_saved(user, model, tmp_path):
    model.will(submits("return 0", cut_off=True), submits("return n *", "numbr"), submits("return n * 2"))
    printed = user.command("tools", "draft", "Double a number", "--out", tmp_path / "draft").stdout
    assert '"name": "double"' in printed and printed.endswith("return n * 2\n")
    asked, cut, faults = model.told
    assert asked == "Double a number" and "cut off" in cut
    assert "properties.n.type" in faults and "code: line 1" in faults
    assert list(user.client.tools.list()) == list(user.client.runs.list()) == []
    user.client.tools.put(*((tmp_path / "draft" / name).read_text() for name in ("schema.json", "code.js")))
    assert user.client.tools.call("double", {"n": 21}).result == 42


def test_the_suggested_command_saves_the_whole_draft(user, model, registry, tmp_path):
    registry.add_wheel("drafted", "1.0")
    reply = submits("import drafted\nreturn drafted.VERSION")
    reply.calls[0][1]["dependencies"] = ["drafted>=1"]
    model.will(reply)
    drafted = user.command("tools", "draft", "Anything", "-l", "python", "--out", tmp_path / "my draft")
    user.command(*shlex.split(drafted.stderr.partition("then: sealrun ")[2]))
    assert user.client.tools.get("double").dependencies == ["drafted>=1"]


def test_a_draft_that_stays_wrong_comes_with_its_faults(tools, model):
    model.will(*[submits("def (")] * 3)
    reply = tools.draft("Double a number", language="python")
    assert reply.draft.code == "def (" and reply.faults[0].startswith("code: line 1")
    model.will(Says("I would rather not."), Says(calls=[("submit_tool", "{")]), Says())
    with pytest.raises(errors.Unavailable, match="wrote no tool"):
        tools.draft("Double a number")
    model.will(*[Raw(429)] * 3)
    with pytest.raises(errors.ResourceExhausted):
        tools.draft("Double a number")
