from itertools import product

import pytest

from tests.support.databases import ENGINES

ROUTES = list(product(ENGINES, ENGINES))


@pytest.fixture(params=ROUTES, ids="-".join)
def route(request, new_db):
    return tuple(map(new_db, request.param))
