"""`make test-base`: builds the whole Function base on a real server, and uses every part of it in a step.

It downloads over a gigabyte, so its name keeps it out of `make test`. SEALRUN_TEST_BASE_DIR names a data
folder to keep, so that a second run builds nothing.
"""

import os

import pytest

from sealrun.builder.v1.builder_pb2 import BUILD_STATE_READY
from sealrun_builder.base import load_base
from sealrun_builder.requirements import pip_name
from tests.support.server import start_server

pytestmark = pytest.mark.timeout(4000)

# By package: code whose last line is true.
PYTHON = {
    "pandas": "import pandas as pd; d = pd.DataFrame({'a': [1, 2]}); d.to_excel('t.xlsx'); d.plot()\n"
    "pd.read_excel('t.xlsx').a.sum() == 3",
    "numpy": "import numpy as np\nnp.linalg.det(np.eye(200)) == 1",
    "scipy": "from scipy.integrate import quad\nround(quad(lambda x: x, 0, 2)[0]) == 2",
    "xarray": "import xarray as xr\nxr.DataArray([1, 3], dims='x').mean('x') == 2",
    "numba": "import numba\nnumba.njit(lambda x: x + 1)(1) == 2",
    "networkx": "import networkx as nx\nnx.shortest_path(nx.path_graph(3), 0, 2) == [0, 1, 2]",
    "scikit-learn": "from sklearn.ensemble import RandomForestClassifier as F\n"
    "F(n_jobs=2, bootstrap=False).fit([[0], [1]], [0, 1]).predict([[1]])[0] == 1",
    "gensim": "from gensim.models import Word2Vec\n"
    "len(Word2Vec([['a', 'b']] * 9, min_count=1, vector_size=4).wv['a']) == 4",
    "nltk": "import nltk\nnltk.PorterStemmer().stem('running') == 'run'",
    "spacy": "import spacy\nlen(spacy.blank('en')('Two words.')) == 3",
    "textblob": "from textblob import TextBlob\nTextBlob('a wonderful day').sentiment.polarity > 0",
    "matplotlib": "import matplotlib.pyplot as p; p.plot([1, 2]); p.title('t'); p.savefig('t.png')\nis_png()",
    "noto-cjk-sans-jp-regular": "import warnings, matplotlib.pyplot as p\n"
    "warnings.filterwarnings('error', 'Glyph'); p.title('销售'); p.savefig('t.png')\nis_png()",
    "seaborn": "import seaborn as s; s.kdeplot([1, 2, 4]).figure.savefig('t.png')\nis_png()",
    "plotly": "import plotly.express as px\n'<html' in px.line(y=[1, 2]).to_html(include_plotlyjs=False)",
    "kaleido": "import plotly.express as px; px.line(y=[1, 2]).write_image('t.png')\nis_png()",
    "bokeh": "from bokeh import embed, plotting; f = plotting.figure(); f.line([1, 2], [3, 4])\n"
    "'doc' in embed.json_item(f)",
    "pillow": "from PIL import Image; Image.new('RGB', (4, 4)).save('t.png')\nis_png()",
    "opencv-python-headless": "import cv2, numpy as np\n"
    "cv2.imwrite('t.png', cv2.blur(np.ones((9, 9), 'u1'), (3, 3))) and is_png()",
    "scikit-image": "import numpy as np; from skimage import measure\nmeasure.label(np.eye(3)).max() == 1",
    "imageio": "import imageio.v3 as i, numpy as np; i.imwrite('t.png', np.ones((4, 4), 'u1'))\nis_png()",
    "tifffile": "import tifffile as t, numpy as np; t.imwrite('t', np.eye(5))\nt.imread('t').sum() == 5",
    "librosa": "import librosa\n"
    "librosa.feature.mfcc(y=librosa.tone(440, duration=1), n_mfcc=5).shape[0] == 5",
    "soundfile": "import soundfile as s; s.write('t.flac', [0.0] * 80, 8000)\ns.read('t.flac')[1] == 8000",
    "requests": "import requests\n"
    "requests.Request('GET', 'http://x', params={'a': 1}).prepare().url[-3:] == 'a=1'",
    "beautifulsoup4": "import bs4\nbs4.BeautifulSoup('<p>a', 'lxml').p.text == 'a'",
    "lxml": "from lxml import etree\netree.XML('<a><b/></a>').xpath('count(b)') == 1",
    "openpyxl": "import openpyxl as o; o.Workbook().save('t.xlsx')\no.load_workbook('t.xlsx').sheetnames",
    "xlrd": "import xlrd\nxlrd.xldate_as_tuple(36526, 0)[:3] == (2000, 1, 1)",
    "python-docx": "import docx; d = docx.Document(); d.add_paragraph('a'); d.save('t')\n"
    "docx.Document('t').paragraphs[0].text == 'a'",
    "xmltodict": "import xmltodict\nxmltodict.parse('<a>1</a>') == {'a': '1'}",
    "pyyaml": "import yaml\nyaml.load('a: 1', yaml.CSafeLoader) == {'a': 1}",
    "tomlkit": "import tomlkit\ntomlkit.parse('a = 1')['a'] == 1",
    "simplejson": "import simplejson\nsimplejson.loads('[1]') == [1]",
    "orjson": "import orjson\norjson.dumps([1]) == b'[1]'",
    "sqlalchemy": "import sqlalchemy as s\n"
    "s.create_engine('sqlite://').connect().scalar(s.text('select 2')) == 2",
    "sympy": "import sympy; x = sympy.Symbol('x')\nsympy.diff(x**2) == 2 * x",
    "rich": "from rich.text import Text\nText.from_markup('[b]a[/b]').plain == 'a'",
    "typer": "import typer, typer.testing as t; a = typer.Typer(); a.command('c')(lambda: print(1))\n"
    "t.CliRunner().invoke(a).output.strip() == '1'",
    "click": "import click\nclick.unstyle(click.style('a', fg='red')) == 'a'",
    "tqdm": "from tqdm import tqdm\nsum(tqdm(range(3))) == 3",
    "ipython": "from IPython.display import HTML, display\ndisplay(HTML('<b>')) is None",
    "jinja2": "import jinja2\njinja2.Template('{% if a %}b{% endif %}').render(a=1) == 'b'",
    "pydantic": "import pydantic\npydantic.TypeAdapter(int).validate_python('1') == 1",
    "python-dateutil": "from dateutil import parser\nparser.parse('3 May 2020').month == 5",
    "pytz": "import pytz\npytz.timezone('Asia/Tokyo').zone == 'Asia/Tokyo'",
    "psutil": "import psutil\npsutil.Process().memory_info().rss > 0",
    "filetype": "import filetype\nfiletype.guess_extension(b'%PDF-1.4') == 'pdf'",
    "python-slugify": "from slugify import slugify\nslugify('Ça va') == 'ca-va'",
    "parsedatetime": "import parsedatetime\nparsedatetime.Calendar().parse('May 3 2020')[0][1] == 5",
    "pytimeparse": "import pytimeparse\npytimeparse.parse('2m') == 120",
    "csvkit": "import csvkit.cleanup\ncsvkit.cleanup.join_rows([['a'], ['b']], ' ') == ['a b']",
    "httpie": "import httpie.utils\nhttpie.utils.humanize_bytes(1024).startswith('1')",
    "yq": "import yq\ncallable(yq.yq)",
}
_SERVE = (
    "python3 -m http.server -b 127.0.0.1 8123 2>/dev/null & until nc -z 127.0.0.1 8123; do sleep .1; done; "
)
_TONE = "ffmpeg -v error -f lavfi -i sine=d=1 t.mp3; "
# By command: a script that prints `seal`, given the file `f` that holds that word.
COMMANDS = {
    "7z": "7z a t.7z f >/dev/null; 7z x -so t.7z",
    "bat": "bat -pp f",
    "bzip2": "bzip2 <f | bzip2 -d",
    "convert": "convert label:a t.png; cat f",
    "csvcut": "echo a,seal | csvcut -c 2",
    "csvjson": "printf 'a,b\\nseal,2\\n' | csvjson",
    "csvstat": "printf 'seal,b\\n1,2\\n' | csvstat -n",
    "curl": _SERVE + "curl -s http://127.0.0.1:8123/f",
    "dig": "dig -v; cat f",
    "fd": "touch seal; fd ea",
    "ffmpeg": _TONE + "test -s t.mp3; cat f",
    "ffprobe": _TONE + "mv t.mp3 seal.mp3; ffprobe -v error -show_format seal.mp3",
    "file": "file f | grep ASCII; cat f",
    "git": "git init -q; git add f; git -c user.name=a -c user.email=a@b commit -qm m; git show HEAD:f",
    "gzip": "gzip <f | gzip -d",
    "http": _SERVE + "mkdir -p ~/.config/httpie; echo '{\"disable_update_warnings\": true}'"
    " >~/.config/httpie/config.json; http -I -b 127.0.0.1:8123/f",
    "identify": "convert xc:red seal.png; identify seal.png",
    "in2csv": "echo '[{\"seal\": 1}]' | in2csv -f json",
    "ip": "ip link show lo; cat f",
    "jq": "jq -R . f",
    "nc": _SERVE + "printf 'GET /f HTTP/1.0\\r\\n\\r\\n' | nc 127.0.0.1 8123",
    "openssl": "openssl base64 <f | openssl base64 -d",
    "pdftotext": "python3 -c \"import pylab as p; p.title('seal'); p.savefig('t.pdf')\"; pdftotext t.pdf -",
    "ping": "ping -V; cat f",
    "rg": "rg ea f",
    "rsync": "rsync f g; cat g",
    "sqlite3": "sqlite3 :memory: \"select 'se' || 'al'\"",
    "ssh": "ssh -G -l seal host",
    "tar": "tar c f | tar xO",
    "unzip": "zip -q t f; unzip -p t.zip",
    "wget": _SERVE + "wget -qO- http://127.0.0.1:8123/f",
    "whois": "whois --version; cat f",
    "xmlstarlet": "echo '<a>seal</a>' | xmlstarlet sel -t -v a",
    "xz": "xz <f | xz -d",
    "yq": "echo 'a: seal' | yq .a",
    "zip": "cp f seal; zip t seal",
    "zx": "echo 'echo(await $`cat f`)' >t.mjs; zx t.mjs",
}


def wait_for(server, build):
    events = list(server.call("WatchBuild", id=build.id, timeout=3900))
    assert events[-1].build.state == BUILD_STATE_READY, "".join(event.log for event in events)[-8000:]
    return events[-1].build


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    with start_server(
        os.environ.get("SEALRUN_TEST_BASE_DIR") or tmp_path_factory.mktemp("base") / "data"
    ) as server:
        build = wait_for(server, server.call("BuildBase"))
        seconds = build.end_time.seconds - build.start_time.seconds
        print(f"\nThe base took {seconds} s to build, and holds {build.size_bytes / 2**30:.1f} GiB.")
        warming = server.call("Execute", step={"language": "LANGUAGE_SHELL", "code": "rg -V"}, timeout=900)
        assert list(warming)[-1].outcome.exit_code == 0
        yield server


def test_nothing_in_the_manifest_is_left_out():
    assert set(PYTHON) == set(map(pip_name, load_base().python))
    assert set(COMMANDS) == set(load_base().commands)


@pytest.mark.parametrize("package", PYTHON)
def test_python_package(base, package):
    setup, _, check = PYTHON[package].rpartition("\n")
    code = f"is_png = lambda: open('t.png', 'rb').read(4) == b'\\x89PNG'\n{setup}\nreturn bool({check})"
    ran = base.run(code, "python")
    assert ran.result is True
    assert not any(event.HasField("build_progress") for event in ran.events)


@pytest.mark.parametrize("command", COMMANDS)
def test_command(base, command):
    ran = base.run(f"set -e; echo seal >f; {COMMANDS[command]}", "shell", "script")
    assert (ran.status, "seal" in ran.stdout) == ("succeeded", True), ran.stderr


def test_zx_can_be_imported(base):
    assert base.run('import { $ } from "zx"; return (await $`echo seal`).stdout;').result == "seal\n"


def test_a_sandbox_adds_to_the_base_and_its_pins_win(base):
    fields = {"dependencies": ["numpy<2", "humanize"], "system_packages": ["figlet"]}
    wait_for(base, base.call("CreateSandbox", name="on-top", language="LANGUAGE_PYTHON", **fields).build)
    try:
        code = "import humanize, numpy, scipy.linalg, shutil\n"
        code += "found = all(map(shutil.which, ['figlet', 'rg']))\n"
        code += "return [numpy.__version__[0], scipy.linalg.det([[2.0]]), found]"
        assert base.run(code, "python", sandbox="on-top").result == ["1", 2, True]
    finally:
        base.call("DeleteSandbox", name="on-top")
