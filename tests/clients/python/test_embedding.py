"""The program that docs/embedding.md is made of."""

import re
import uuid
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/embedding.md"


def test_it_prints_what_it_says(server, monkeypatch, capsys):
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S))
    monkeypatch.setenv("SEALRUN_DATA_DIR", str(server.data_dir))
    names = {}
    exec(code.replace('"acme"', f'"t{uuid.uuid4().hex}"'), names)
    names["platform"].close()
    names["worker"].close()
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", code)
