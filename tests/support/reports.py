"""Drawing a report's charts takes longer than a small sweep's jobs do, so most tests go without."""

from contextlib import contextmanager

import pytest


@contextmanager
def without_charts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pronk.analysis.reports.report._pictures", lambda comparison: {})
        yield


@pytest.fixture(autouse=True)
def charts_only_on_request(request):
    """Reports have no charts, unless the test asks for the fixture `charts`."""
    if "charts" in request.fixturenames:
        yield
    else:
        with without_charts():
            yield


@pytest.fixture
def charts():
    """Lets the test's reports draw their charts."""
