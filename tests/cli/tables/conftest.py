import pytest


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "table"
        if callable(content):
            with path.open("wb") as stream:
                content(stream)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
