"""The manual's backup of one machine."""

from tests.deploy.tools import run
from tests.support.server import start_server


def test_an_archive_of_the_data_folder_restores_secrets_tokens_and_files(tmp_path):
    with start_server(tmp_path / "data") as server:
        server.call("PutSecret", name="KEY", value="sk-live-4f9a1c77")
        file, token = server.upload(b"kept", "a.txt"), server.call("CreateToken", scopes=["admin"]).secret
    run("tar", "-C", tmp_path / "data", "-czf", tmp_path / "sealrun.tgz", ".")
    (tmp_path / "restored").mkdir()
    run("tar", "-C", tmp_path / "restored", "-xpzf", tmp_path / "sealrun.tgz")
    with start_server(tmp_path / "restored") as server:
        assert server.using(token).run("return {{KEY}}").result == "sk-live-4f9a1c77"
        assert server.download(file) == b"kept"
