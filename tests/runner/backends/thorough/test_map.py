"""A map through a whole server, on each provider."""

import pytest

from tests.runner.backends.serving import server_on
from tests.runner.backends.standins import STAND_INS
from tests.steps.test_map import SECRET, brief, item, mapped
from tests.support.server import step


@pytest.mark.parametrize("provider", STAND_INS)
def test_each_item_has_a_machine_and_an_outcome_of_its_own(provider, tmp_path):
    code = "print({{KEY}}, params['n'])\nreturn 6 // params['n']"
    with server_on(provider, tmp_path, e2b_template="base", daytona_image="base") as remote:
        before = len(remote.stand_in.machines)
        with remote.secrets(KEY=SECRET):
            ended = mapped(remote, step(code, "python"), [item(n=n) for n in range(3)])
        assert [brief(each) for each in ended] == ["UNCAUGHT_EXCEPTION", 6, 3]
        assert [each.stdout for each in ended] == [f"{{{{KEY}}}} {n}\n" for n in range(3)]
        assert len(remote.stand_in.machines) == before + 3
