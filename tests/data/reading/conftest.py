import pytest

from marginqp.core.spelling import on_command_line


@pytest.fixture(autouse=True)
def _messages_name_options():
    """tests/core/test_spelling.py holds what Python sees in their place."""
    with on_command_line():
        yield


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes, and returns the path."""

    def write(content, name="data"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write
