import pytest


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Saves a file in the test's own folder, which is the current one."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="g.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
