"""Dify's own client, unmodified, and real packages. `make test-http` installs it and runs this."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.gateway.test_dify import python_program, run

PYTHON = Path(__file__).resolve().parents[2] / ".tools/dify/bin/python"
pytestmark = pytest.mark.timeout(600)


def graphon(url, key, *jobs):
    environment = {"CODE_EXECUTION_ENDPOINT": url, "CODE_EXECUTION_API_KEY": key}
    command = [PYTHON, "-P", Path(__file__).with_name("dify_client.py")]
    done = subprocess.run(command, input=json.dumps(jobs), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_graphon_runs_python_with_pandas_and_javascript(url, tenant):
    tenant.run("import pandas", "python")  # On a busy machine, its build can outlast graphon's 60 s.
    total = "import pandas\ndef main(rows):\n    return {'total': int(pandas.DataFrame(rows).n.sum())}"
    greet = "function main({name}) { return {text: `{{name}} <a.b> ${name}`} }"
    digest = "const main = ({s}) => ({h: require('crypto').createHash('md5').update(s).digest('hex')})"
    large = "é" * 1_000_000  # As code, it would pass the limit.
    results = graphon(
        url,
        tenant.token,
        ("python3", total, {"rows": [{"n": 40}, {"n": 2}]}),
        ("python3", total, {"rows": [{"n": 7}]}),
        ("javascript", greet, {"name": "Åse"}),
        ("javascript", digest, {"s": "a"}),
        ("python3", "def main(text):\n    return {'n': len(text)}", {"text": large}),
        ("javascript", "function main({text}) { return {n: text.length} }", {"text": large}),
        ("python3", "def main():\n    return 1 / 0", {}),
    )
    assert results[:-1] == [
        {"total": 42},
        {"total": 7},
        {"text": "{{name}} <a.b> Åse"},
        {"h": "0cc175b9c0f1b6a831c399e269772661"},
        {"n": len(large)},
        {"n": len(large)},
    ]
    assert "ZeroDivisionError" in results[-1]
    assert "401" in graphon(url, "sr_unknown", ("python3", total, {}))[0]


def test_a_jinja2_template_is_rendered_and_never_bound(http, tenant):
    template = "{{KEY}}:{% for each in items %} {{ each | upper }}{% endfor %}"
    code = f"import jinja2\ndef main(**inputs): return jinja2.Template('''{template}''').render(**inputs)"
    with tenant.secrets(KEY="sk-live-4f9a1c77"):
        data = run(http, "python3", python_program(code, {"KEY": "mine", "items": ["a", "b"]}))
    assert (data["stdout"], data["error"]) == ('<<RESULT>>"mine: A B"<<RESULT>>\n', "")
