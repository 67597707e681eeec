import pytest

from tests.files.support import Files


@pytest.fixture
def files(transactional_db, tmp_path):
    return Files(tmp_path)
