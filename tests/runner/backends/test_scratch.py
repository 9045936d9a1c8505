"""What the local backend keeps between steps is bounded."""

from sealrun_runner.backends.jail.scratch import ScratchFolders
from sealrun_sandbox.jail.user import JailSettings


def test_an_images_folder_goes_with_its_last_holder(tmp_path):
    folders = ScratchFolders(tmp_path, JailSettings(data_dir=tmp_path), 0)
    first = folders.hold("a")
    assert folders.hold("a") == first != folders.hold("b")
    folders.release("a")
    assert first.is_dir()
    folders.release("a")
    folders.release("b")
    assert not list(tmp_path.iterdir())
