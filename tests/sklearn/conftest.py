import pytest

from polytask import api

COMPOSED = {}


@pytest.fixture(autouse=True)
def composed_once(monkeypatch):
    """Composing the settings takes most of a small fit, and these tests repeat the same ones a hundred times."""
    compose = api.settings_for_fit

    def remembered(*arguments, **options):
        if (key := repr((arguments, options))) not in COMPOSED:
            COMPOSED[key] = compose(*arguments, **options)
        return COMPOSED[key].model_copy(deep=True)

    monkeypatch.setattr(api, "settings_for_fit", remembered)
