import pytest

pytest.register_assert_rewrite("tests.upgrade.cases", "tests.upgrade.undo_cases", "tests.upgrade.driver")
