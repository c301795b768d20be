import pytest


@pytest.fixture
def write(tmp_path):
    def saved(text, name="job.conf"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return saved
