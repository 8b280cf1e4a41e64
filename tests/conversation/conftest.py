import asyncio
import copy

import pytest

from guardrail.conversation import acheck_messages, check_messages


@pytest.fixture(params=["sync", "async"])
def check(request, guard):
    """Checks a request, once sync and once async, and asserts that the arguments were not changed."""

    def check(*args, guard=guard, **options):
        before = copy.deepcopy((args, options))
        if request.param == "sync":
            result = check_messages(guard, *args, **options)
        else:
            result = asyncio.run(acheck_messages(guard, *args, **options))
        assert (args, options) == before
        return result

    return check
