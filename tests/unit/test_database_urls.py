import pytest

from stack.ports import HOST, unused_ports
from unstale.beat.table import BeatTable, Target
from unstale.errors import InputError, UnavailableError


@pytest.mark.parametrize(
    "options", ["ssl-mode=REQUIRED", "ssl_ca=/absent", "charset=utf-9", "connect_timeout=0"]
)
def test_an_option_that_mysqls_driver_refuses_is_one_line(options):
    url = f"mysql://app:hunter2@{HOST}:{unused_ports(1)[0]}/shop?{options}"
    with pytest.raises(UnavailableError, match="correct the options") as raised:
        BeatTable(Target(url, "unstale_beat", "shop")).beat(1, "shop")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("password", ["top@secret", "top@secret?x", "top@secret/x"])
def test_a_password_that_would_be_taken_for_a_host_is_refused(password):
    with pytest.raises(InputError, match="percent-encode"):
        BeatTable(Target(f"postgresql://app:{password}@db/shop", "unstale_beat", None))
