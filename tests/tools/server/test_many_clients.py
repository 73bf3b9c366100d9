from helpers import lively_stub
from serving import served

from benchmarks.server import NEW_TOKENS, mixed_cases, wrong_replies


def test_each_of_many_clients_gets_its_own_reply_or_error(p):
    cases = mixed_cases(p, lively_stub(p), 110)
    with served(p, lively_stub(p), max_new_tokens=NEW_TOKENS, max_body_mib=1, max_queue=20) as port:
        assert wrong_replies(port, cases) == []
        # The check itself can fail: one request's reply does not pass for another's.
        assert len(wrong_replies(port, [cases[0]._replace(request=cases[1].request)])) == 1
