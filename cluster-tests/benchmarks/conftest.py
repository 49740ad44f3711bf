import pytest

from harness.measuring import performance
from harness.measuring.results import Results

PASSED = pytest.StashKey[Results]()


@pytest.fixture
def results():
    return Results()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Only a benchmark that passes, with its teardown, replaces its rows."""
    report = (yield).get_result()
    if report.passed and report.when == "call" and "results" in item.funcargs:
        item.stash[PASSED] = item.funcargs["results"]
    elif report.passed and report.when == "teardown" and PASSED in item.stash:
        performance.publish(item.name.removeprefix("test_"), item.stash[PASSED].rows)
