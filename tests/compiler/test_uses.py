"""What the compiler finds of the packages and commands that code needs."""

import pytest

from sealrun.compiler.v1.compiler_pb2 import CompileRequest
from sealrun.type.v1.code_pb2 import LANGUAGE_PYTHON, LANGUAGE_SHELL
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code

FONT = "noto_cjk_sans_jp_regular"


def compiled(code, language=LANGUAGE_PYTHON):
    return compile_code(CompileRequest(language=language, code=code, input_names=["X"]), CodeLimits())


def marked(names, optional):
    """The names, with `?` after each that is optional."""
    return " ".join(f"{name}?" if name in optional else name for name in names)


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("import json, os.path\nos.system('ls')\nreturn json.dumps({'plot': 1})", LANGUAGE_PYTHON),
        ("class A:\n    def to_markdown(self): pass\nA().to_markdown()", LANGUAGE_PYTHON),
        ("rg() { echo rg; }; rg | sort; python3 -c 'import json' # ffmpeg", LANGUAGE_SHELL),
        ("cat > a.py <<E\nimport requests\nE", LANGUAGE_SHELL),
    ],
)
def test_plain_code_uses_nothing(code, language):
    assert not compiled(code, language).HasField("uses")


@pytest.mark.parametrize(
    ("code", "modules"),
    [
        ("from google.cloud import storage\nimport a.b as c", "a.b google.cloud.storage"),
        ("try:\n    import a\nexcept (OSError, ImportError):\n    import b\nelse:\n    import c", "a? b? c"),
        ("try:\n    import a\nexcept KeyError:\n    pass", "a"),
        ("try:\n    import a\nexcept:\n    pass\nimport a", "a"),
        ("with contextlib.suppress(ImportError):\n    from a import *", "a?"),
        ("if importlib.util.find_spec('a'):\n    import a.b", "a.b?"),
        ("if TYPE_CHECKING:\n    import a\nimportlib.import_module('b')", "a? b"),
        ("import pandas\npandas.DataFrame().sum()", "pandas"),
        ("import pandas\nd.to_parquet(p); d.corr(method='spearman')", "pandas pyarrow? scipy?"),
        ("import pandas\npandas.read_excel('a.xlsb').plot()", f"{FONT}? pandas pyxlsb?"),
        ("import sklearn\nload(as_frame=True).frame.to_markdown()", "pandas? sklearn tabulate?"),
        ("earlier.to_markdown()", "tabulate?"),
        ("import sqlalchemy\nengine('mysql+pymysql://{{X}}@db')", "pymysql? sqlalchemy"),
    ],
)
def test_pythons_modules(code, modules):
    uses = compiled(code).uses
    assert marked(uses.modules, uses.optional_modules) == modules


@pytest.mark.parametrize(
    ("code", "commands", "modules"),
    [
        ('A=1 rg x | "csvcut" -c $(jq . <(fd))', "csvcut fd jq rg", ""),
        ("timeout -k 1 5s env A=b xargs -n 1 rg; find . -exec ffprobe {} +", "ffprobe rg", ""),
        ("command -v rg && rg x; bash -ec 'yq . | bat'", "bat rg? yq", ""),
        ('python3 -uc "import a; print($B, {{X}})"; python -m c.d', "", "a c.d"),
        ("python - <<-'E'\n\ttry: import a\n\texcept ImportError: import b\n\timport c\n\tE", "", "a? b? c"),
        ("python <<E\nimport a\nx = ${Y:-1} + $(date)\nE\npython <<< 'import b'", "", "a b"),
        ("python <<E\nfrom a import b\n$STATEMENT 1\nE", "", "a.b?"),
        ("cat > a.py <<E\nimport a\nE\npython a.py", "", "a?"),
    ],
)
def test_bashs_commands_and_modules(code, commands, modules):
    uses = compiled(code, LANGUAGE_SHELL).uses
    assert marked(uses.commands, uses.optional_commands) == commands
    assert marked(uses.modules, uses.optional_modules) == modules


def test_what_code_installs_for_itself_is_noted():
    script = "python -m pip install -q 'PyYAML==5.4' && python -c 'import yaml'"
    assert compiled(script, LANGUAGE_SHELL).uses.self_installed == ["pyyaml"]
    code = "import subprocess, httpx\nsubprocess.run([sys.executable, '-m', 'pip', 'install', 'httpx<1'])"
    assert compiled(code).uses.self_installed == ["httpx"]


HEADER = '# /// script\n# requires-python = ">=3.11"\n#\n# dependencies = [\n#   "a==1",\n# ]\n# ///\n'


@pytest.mark.parametrize(
    "code",
    [HEADER, f"#!/usr/bin/env python\n{HEADER}# A comment.\n", "\ufeff" + HEADER.replace("\n", " \r\n")],
)
def test_inline_metadata_is_read(code):
    uses = compiled(code + "return {{X}}").uses
    assert (uses.dependencies, uses.requires_python) == (["a==1"], ">=3.11")


def test_inline_metadata_in_a_string_is_another_scripts():
    assert not compiled(f"other = '''\n{HEADER}'''").HasField("uses")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (HEADER.replace('"a==1"', "a"), "line 5"),
        (HEADER.replace('"a==1"', "1"), "dependencies[0]"),
        (HEADER.replace("dependencies", "dependences"), "dependences"),
        (HEADER.replace(">=3.11", "3.11"), "3.11"),
        (HEADER + HEADER, "only one"),
        ('# /// script\n# tool.uv.sources.a.path = "."\n# ///', "tool.uv.sources"),
        (HEADER.removesuffix("# ///\n"), "closes"),
    ],
)
def test_faulty_inline_metadata_is_reported(code, cause):
    (diagnostic,) = compiled(code).diagnostics
    assert diagnostic.reason == "INVALID_SCRIPT_METADATA"
    assert cause in diagnostic.message
