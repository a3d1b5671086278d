import pytest


@pytest.fixture(scope="session")
def renderer(model_folder):
    """As the audit's command loads it, without torch."""
    from rollproof.audit.tokenizer import tokenizer_renderer
    from rollproof.config import ModelSettings

    return tokenizer_renderer(ModelSettings(name=str(model_folder)))
