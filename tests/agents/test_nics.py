"""NICs from sysfs. A test that names a bug follows a public report against another collector."""

import json

import pytest

from agents.collectors.collector import read_together
from agents.collectors.infiniband import read_rdma_ports
from agents.node.host import HostMonitor
from agents.node.nic_roles import NicRule
from agents.node.nics import NicTracker
from tests.support import command
from twin import InputError


class Sysfs:
    def __init__(self, root):
        self.root = root

    def put(self, folder, files):
        for name, value in files.items():
            path = self.root / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    def port(self, device, files, number=1):
        usual = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
        self.put(f"class/infiniband/{device}/ports/{number}", usual | files)

    def interface(self, name, files):
        self.put(f"class/net/{name}", {"operstate": "up", "speed": 100000, "device/vendor": "0x15b3"} | files)

    def host(self, *rules):
        return HostMonitor("host", "prefill", str(self.root), [NicRule.parse(rule) for rule in rules], None)


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


def node_of(host):
    read_together(host.collectors.values(), 3)
    return host.sample()


def nics_of(host):
    return {nic.name: nic for nic in node_of(host).nics}


@pytest.mark.parametrize(
    ("files", "received"),
    [
        pytest.param({"counters/port_rcv_data": 10}, 40, id="mlx5 counts words"),
        pytest.param({"counters/port_rcv_data": 10, "rate": "200 Gb/sec (2X NDR)"}, 40, id="at any width"),
        pytest.param({"hw_counters/rx_bytes": 10, "hw_counters/rdma_read_bytes": 7}, 10, id="efa, bnxt_re"),
        pytest.param({"hw_counters/ip4InOctets": 10, "hw_counters/ip6InOctets": 5}, 15, id="irdma"),
        pytest.param({"counters/port_rcv_data": 2**32 - 1}, None, id="pinned at 32 bits"),
        pytest.param(
            {"counters/port_rcv_data": 2**32 - 1, "counters_ext/port_rcv_data_64": 2**40},
            2**42,
            id="old kernel",
        ),
        pytest.param({"counters/port_rcv_data": "N/A (no PMA)"}, None, id="node_exporter 966"),
        pytest.param({"counters/port_rcv_data/is-a-folder": 1}, None, id="listed but unreadable"),
        pytest.param({"hw_counters/lifespan": 12}, None, id="no byte counter"),
    ],
)
def test_each_driver_s_counter_becomes_bytes_and_hides_no_other_device(sysfs, files, received):
    sysfs.port("odd0", files)
    sysfs.port("mlx5_7", {"counters/port_rcv_data": 1})
    nics = nics_of(sysfs.host())
    assert (nics["odd0/1"].rx_bytes, nics["mlx5_7/1"].rx_bytes) == (received, 4)


@pytest.mark.parametrize(
    ("rate", "speed"),
    [("400 Gb/sec (4X NDR)", 50e9), ("2.5 Gb/sec (1X SDR)", 312.5e6), ("10 Gb/sec (4X)", 1.25e9), ("", None)],
)
def test_rates(sysfs, rate, speed):
    sysfs.port("mlx5_0", {"rate": rate})
    assert nics_of(sysfs.host())["mlx5_0/1"].speed_bytes_per_s == speed


def test_state_is_decided_on_its_number_and_a_device_may_have_two_ports(sysfs):
    sysfs.port("mlx4_0", {"state": "5: ACTIVE_DEFER"})
    sysfs.port("mlx4_0", {"state": "2: INIT"}, number=2)
    assert {name: nic.up for name, nic in nics_of(sysfs.host()).items()} == {
        "mlx4_0/1": True,
        "mlx4_0/2": False,
    }


def test_an_ethernet_speed_of_minus_one_is_unknown(sysfs):
    sysfs.interface("eth0", {"speed": -1})
    sysfs.put("class/net", {"bonding_masters": ""})
    assert [(nic.name, nic.speed_bytes_per_s) for nic in node_of(sysfs.host()).nics] == [("eth0", None)]


def test_a_rule_mends_the_rate_that_efa_hard_codes(sysfs):
    sysfs.port("rdmap79s0", {"rate": "100 Gb/sec (4X EDR)"})
    nic = nics_of(sysfs.host("rdmap*=compute@400"))["rdmap79s0/1"]
    assert (nic.role, nic.proposed, nic.speed_bytes_per_s) == ("compute", False, 50e9)


def rates(sysfs, changes):
    """Each NIC's bytes received a second, after each change, taken a second apart."""
    host, nics, found = sysfs.host(), NicTracker([]), []
    for second, change in enumerate(changes):
        change()
        read_together(host.collectors.values(), 3)
        ports = [port for name in ("infiniband", "ethernet") for port in host.collectors[name].value or ()]
        for port in ports:
            port.at = second
        found.append({nic.name: nic.rx_bytes_per_s for nic in nics.read(ports, []) if not nic.part_of})
    return found


def test_a_counter_that_falls_makes_no_spike(sysfs):
    changes = [lambda n=n: sysfs.port("mlx5_0", {"counters/port_rcv_data": n}) for n in (1000, 1100, 5, 30)]
    assert [each["mlx5_0/1"] for each in rates(sysfs, changes)] == [None, 400, None, 100]


@pytest.mark.parametrize(("switchdev", "rate"), [(False, 400 + 1000), (True, 1000)])
def test_a_roce_port_adds_its_interface_unless_that_already_counts_rdma(sysfs, switchdev, rate):
    def step(n):
        roce = {"link_layer": "Ethernet", "gid_attrs/ndevs/0": "eth2", "counters/port_rcv_data": 100 * n}
        sysfs.port("mlx5_2", roce)
        sysfs.interface("eth2", {"statistics/rx_bytes": 1000 * n, "phys_switch_id": "ab"})

    if switchdev:
        sysfs.interface("rep0", {"phys_port_name": "pf0vf0", "phys_switch_id": "ab"})
    found = rates(sysfs, [lambda: step(1), lambda: step(2)])[1]
    assert found["mlx5_2/1"] == rate
    assert "eth2" not in found


def test_a_bond_is_not_added_to_its_members(sysfs):
    for name in "eth0", "eth1":
        sysfs.interface(name, {})
    sysfs.interface("bond0", {"bonding/slaves": "eth0 eth1", "speed": 200000})
    roles = {name: nic.role for name, nic in nics_of(sysfs.host("eth*=storage")).items()}
    assert roles == {"bond0": "storage", "eth0": "other", "eth1": "other"}


def test_the_nic_beside_a_gpu_is_proposed_for_compute(sysfs):
    for name, bridge in ("mlx5_0", "01"), ("mlx5_1", "09"), ("mlx5_2", "09"):
        sysfs.port(name, {})
        function = sysfs.root / f"devices/pci0000:00/0000:00:{bridge}.0/0000:{bridge}:00.0/{name}"
        function.mkdir(parents=True)
        (sysfs.root / f"class/infiniband/{name}/device").symlink_to(function)
    gpu = f"{sysfs.root}/devices/pci0000:00/0000:00:01.0/0000:01:00.0/gpu"
    nics = NicTracker([]).read(read_rdma_ports(str(sysfs.root)), [gpu])
    assert [(nic.role, nic.proposed) for nic in nics] == [("compute", True), *[("storage", True)] * 2]


def test_a_port_that_goes_down_keeps_its_role(sysfs):
    for name in "mlx5_0", "mlx5_1":
        sysfs.port(name, {})
    node_of(host := sysfs.host())
    sysfs.port("mlx5_1", {"state": "1: DOWN"})
    nic = nics_of(host)["mlx5_1/1"]
    assert (nic.role, nic.up) == ("compute", False)


def test_only_remote_block_devices_count_as_a_read_queue(sysfs):
    assert node_of(sysfs.host()).reads_in_flight is None
    sysfs.put("block/nvme0n1", {"device/transport": "pcie", "inflight": "      90        1"})
    sysfs.put("block/nvme1n1", {"device/transport": "rdma", "inflight": "      12        3"})
    assert node_of(sysfs.host()).reads_in_flight == 12


def test_a_bad_rule_says_how_to_write_it():
    with pytest.raises(InputError, match="PATTERN=storage"):
        NicRule.parse("mlx5_0=disk")


def test_the_h100_host(data):
    root = data / "telemetry/sysfs/gpud-h100/sys"
    nics = json.loads(command("twinpath-agent", "sample", "--sysfs", root, "--json").stdout)["nics"]
    words = int((root / "class/infiniband/mlx5_0/ports/1/counters/port_xmit_data").read_text())
    assert [(n["role"], n["speed_bytes_per_s"]) for n in nics] == [("compute", 50e9)] * 8 + [
        ("storage", 25e9)
    ]
    assert (nics[0]["name"], nics[0]["tx_bytes"]) == ("mlx5_0/1", 4 * words)


def test_node_exporter_s_odd_fixture(data):
    nics = nics_of(Sysfs(data / "telemetry/sysfs/node_exporter/sys").host())
    assert (nics["i40iw0/1"].rx_bytes, nics["mlx4_0/2"].rx_bytes) == (None, 18527668)
