import pytest

from stack.native import in_native_form


@pytest.fixture(scope="module")
def native(beyond_redis, stack, tmp_path_factory):
    with in_native_form(stack, tmp_path_factory.mktemp("native")) as found:
        yield found
