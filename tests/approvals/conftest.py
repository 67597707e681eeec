import pytest

from tests.console.conftest import open_page  # noqa: F401


@pytest.fixture
def approver(user_with):
    return user_with("view_jobinstance", "approve_jobinstance")


@pytest.fixture
def answer(manage, approver):
    """Answers on the command line, where the run that follows is in the foreground. Gives the exit code."""

    def run(result, decision="approve", *more):
        arguments = ["--user", approver.username, "--reason", "Checked", *more]
        return manage("batch", decision, result.instance, *arguments)[0]

    return run
