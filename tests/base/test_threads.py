import threading

import pytest

from divedoc.base.threads import for_each


def test_an_error_on_a_helper_thread_reaches_the_caller():
    both_at_work, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def do(_):
        both_at_work.wait()
        if threading.current_thread() is not caller:
            raise ValueError("on the helper")

    with pytest.raises(ValueError, match="on the helper"):
        for_each(range(2), do, threads=2)
