"""A port that is chosen for a server is still free when that server comes to bind it."""

import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.ports import BLOCK_SIZE, PortAllocator, free_port, free_ports
from tests.support import ROOT

TAKE_PORTS = "from benchmarks.ports import free_port; print(*(free_port() for _ in range(60)))"


def test_the_kernel_cannot_give_the_port_to_another_socket():
    lowest, highest = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    assert not lowest <= free_port() <= highest


def test_no_port_is_handed_out_twice():
    firsts = [free_ports(7) for _ in range(10)]
    ports = {first + offset for first in firsts for offset in range(7)}
    assert len(ports) == 70


def test_another_process_gets_other_ports():
    mine = {free_port() for _ in range(60)}
    output = subprocess.check_output([sys.executable, "-c", TAKE_PORTS], cwd=ROOT, text=True)
    theirs = set(map(int, output.split()))
    assert len(mine | theirs) == 120


def test_a_port_that_something_listens_on_is_passed_over():
    with closing(PortAllocator()) as allocator:
        following = allocator.take(1) + 1
        with socket.create_server(("127.0.0.1", following)):
            assert allocator.take(1) > following


def test_running_out_of_ports_is_an_error():
    first = free_ports(BLOCK_SIZE)
    claimed_already = range(first, first + BLOCK_SIZE)
    with pytest.raises(RuntimeError, match=f"Every port from {first} "):
        PortAllocator(claimed_already).take(1)
