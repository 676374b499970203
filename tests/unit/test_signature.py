import pytest

from monitor.store.signature import mapping_signature
from tests.synthetic import source_settings


def signature(**keys):
    return mapping_signature(source_settings(**keys))


def test_another_spelling_of_the_same_settings_has_the_same_signature():
    assert signature(forecast={"season": "24h"}) == signature(forecast={"season": "1d"})
    assert signature() == signature(url="sqlite:///moved.db", windows=["1h"], drift=False)


@pytest.mark.parametrize(
    "keys", [{"segments": ["city"]}, {"actuals": {"value": "z"}}, {"actuals": {"value": {"sql": "y"}}}]
)
def test_settings_that_give_other_sums_have_another_signature(keys):
    assert signature(**keys) != signature()
