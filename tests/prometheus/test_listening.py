"""Where `gpuprobe export` listens."""

import re
import socket

import pytest

from gpuprobe.cli import _parser, main


def test_a_port_in_use(gpu_sim, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["export", "--listen", str(port)]) == 1
    said = capsys.readouterr().err
    assert re.search(f"listen on 127.0.0.1:{port}: Address already in use.*--listen", said)


@pytest.mark.parametrize("address", [":9400", "localhost", "127.0.0.1:65536", "::1:9400", "a..b:1"])
def test_an_unclear_address_is_refused(address, capsys):
    with pytest.raises(SystemExit):
        _parser().parse_args(["export", "--listen", address])
    assert "is not HOST:PORT" in capsys.readouterr().err


def test_it_listens_on_loopback_unless_told_otherwise():
    assert _parser().parse_args(["export"]).listen == ("127.0.0.1", 9400)
    assert _parser().parse_args(["export", "--listen", "[::1]:80"]).listen == ("::1", 80)
