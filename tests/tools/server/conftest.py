import pytest
from helpers import lively_stub


@pytest.fixture(scope="session")
def expected(p):
    """What `answer` says, with a model of its own."""
    from serving import NEW_TOKENS

    model = lively_stub(p)
    return lambda pages, question, **options: p.answer(
        model, pages, question, **{"max_new_tokens": NEW_TOKENS} | options
    )[0]


@pytest.fixture(scope="module")
def port(p):
    from serving import served

    with served(p, lively_stub(p), max_body_mib=1, max_pages=4) as port:
        yield port
