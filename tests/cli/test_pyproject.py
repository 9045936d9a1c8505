import pytest

from sealrun_cli.failure import BadInput
from sealrun_cli.package_lists import read_dependencies


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "pyproject.toml"
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return read_dependencies(None, [path], "python")

    return read


def test_a_projects_own_dependencies_are_read(read):
    text = '[project]\ndependencies = ["a>=1", "b; os_name == \'nt\'"]\noptional-dependencies.c = ["c"]'
    assert read(text) == ["a>=1", "b; os_name == 'nt'"]


def test_poetrys_constraints_become_pips(read):
    text = """
        [tool.poetry.dependencies]
        python = "^3.11"
        a = "^1.2.3"
        b = "^0.2"
        c = "~1.2.3"
        d = "1.*"
        e = "*"
        f = { version = ">= 1, != 1.5", extras = ["x"], platform = "linux" }
        g = [{ version = "1.0", python = "<3.12" }, { version = "2.0", python = ">=3.12" }]
        h = { version = "1", optional = true }
    """
    assert read(text) == [
        "a>=1.2.3,<2",
        "b>=0.2,<0.3",
        "c>=1.2.3,<1.3",
        "d==1.*",
        "e",
        'f[x]>=1,!=1.5; sys_platform == "linux"',
        'g==1.0; python_version < "3.12"',
        'g==2.0; python_version >= "3.12"',
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[project\n", "line 1"),
        ("[tool.ruff]", "neither"),
        ('project.dependencies = "a"', "project.dependencies"),
        ('project.dynamic = ["dependencies"]', "dynamic"),
        ('project.dependencies = ["My_Lib>1"]\ntool.uv.sources.my-lib.path = ".."', "my-lib has a source"),
        ('tool.poetry.dependencies.a.git = "x"', "a has a source"),
        ('tool.poetry.dependencies.a = "^1 || ^2"', "no equivalent"),
    ],
)
def test_what_cant_be_honoured_is_refused(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)
