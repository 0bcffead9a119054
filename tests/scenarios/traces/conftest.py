import pytest

from scenarios.settings import MobilitySettings
from scenarios.traces.load import load_trace


@pytest.fixture
def trace(tmp_path):
    """Saves text or bytes and reads them as a trace. A dict is a folder of files."""

    def save(path, content):
        if isinstance(content, dict):
            path.mkdir(exist_ok=True)
            for name, own in content.items():
                save(path / name, own)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def read(content, name="trace", **settings):
        save(tmp_path / name, content)
        return load_trace(MobilitySettings(kind="trace", path=str(tmp_path / name), **settings))

    return read
