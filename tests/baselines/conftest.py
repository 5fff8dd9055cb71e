import pytest

import tiny


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def gold(tmp_path):
    return tiny.write_gold(tmp_path / "gold.jsonl", tiny.pairs(60, seed=1))
