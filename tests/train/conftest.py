import pytest

import tiny


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("encoder"), "bert", head=None)
