import pytest
from diamond import Diamond


@pytest.fixture(scope="session")
def diamond(tmp_path_factory):
    with Diamond(tmp_path_factory.mktemp("diamond")) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOPSEAL_LOG", "hopseal=trace")
        running.start()
        yield running
