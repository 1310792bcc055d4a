"""NICs from sysfs. A test that names a bug follows a public report against another collector."""

import json

import pytest

from agents.collectors import node_exporter
from agents.collectors.collector import read_together
from agents.collectors.infiniband import read_rdma_ports
from agents.collectors.series import Scrape, parse
from agents.node.host import HostMonitor
from agents.node.nic_roles import NicRule
from agents.node.nics import UNKNOWN_ROLE, UNKNOWN_SPEED, NicTracker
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

    def pci(self, bridges, address, files):
        """Put a PCI function under these bridges, and return its folder."""
        folder = f"devices/pci0000:00/{'/'.join(bridges)}/{address}"
        self.put(folder, files)
        (self.root / "bus/pci/devices").mkdir(parents=True, exist_ok=True)
        (self.root / "bus/pci/devices" / address).symlink_to(self.root / folder)
        return self.root / folder

    def card(self, device, bridges, model="MT4129", files=None):
        self.port(device, files or {})
        self.put(f"class/infiniband/{device}", {"hca_type": model})
        function = self.pci(bridges, f"nic-{device}", {"vendor": "0x15b3", "class": "0x020700"})
        (self.root / f"class/infiniband/{device}/device").symlink_to(function)

    def gpu(self, number, bridges):
        self.pci(bridges, f"0000:{number:02x}:00.0", {"vendor": "0x10de", "class": "0x030200"})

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


@pytest.mark.parametrize(
    ("device", "vendor", "rate", "speed"),
    [
        ("rdmap79s0", None, "100 Gb/sec (4X EDR)", None),
        ("efa_0", None, "100 Gb/sec (4X EDR)", None),
        ("renamed0", "0x1d0f", "100 Gb/sec (4X EDR)", None),
        ("rdmap79s0", "0x1d0f", "400 Gb/sec (8X HDR)", 50e9),
        ("mlx5_0", "0x15b3", "100 Gb/sec (4X EDR)", 12.5e9),
    ],
)
def test_efa_s_fixed_rate_is_unknown_and_its_real_one_is_trusted(sysfs, device, vendor, rate, speed):
    sysfs.port(device, {"rate": rate})
    if vendor:
        sysfs.put(f"class/infiniband/{device}", {"device/vendor": vendor})
    nic = nics_of(sysfs.host())[f"{device}/1"]
    assert (nic.speed_bytes_per_s, nic.note) == (speed, None if speed else UNKNOWN_SPEED)


def test_the_user_is_told_of_efa_s_speed_until_it_is_given(sysfs):
    sysfs.port("rdmap79s0", {"rate": "100 Gb/sec (4X EDR)"})
    assert "EFA's speed is unknown" in command("twinpath-agent", "sample", "--sysfs", sysfs.root).stdout
    assert nics_of(sysfs.host("rdmap*=compute"))["rdmap79s0/1"].note == UNKNOWN_SPEED
    assert nics_of(sysfs.host("rdmap*=compute@100"))["rdmap79s0/1"].note is None


def exported(ports):
    """Return the NICs that node_exporter's series give. Each port is a device, its Gb/s and its model."""
    text = ""
    for device, speed_gbps, model in ports:
        text += f'node_infiniband_info{{device="{device}",hca_type="{model}"}} 1\n'
        text += f'node_infiniband_state_id{{device="{device}",port="1"}} 4\n'
        text += f'node_infiniband_rate_bytes_per_second{{device="{device}",port="1"}} {speed_gbps * 1.25e8}\n'
    return NicTracker([]).read(node_exporter.ports_in(Scrape(0, parse(text, node_exporter.NAMES))), [])


def test_efa_s_fixed_rate_is_unknown_through_node_exporter_too():
    nics = exported([("rdmap79s0", 100, ""), ("rdmap80s0", 200, ""), ("mlx5_0", 100, "MT4119")])
    speeds = {nic.name: nic.speed_bytes_per_s for nic in nics}
    assert speeds == {"rdmap79s0/1": None, "rdmap80s0/1": 25e9, "mlx5_0/1": 12.5e9}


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


def roles_of(host):
    return [nic.role for _, nic in sorted(nics_of(host).items())]


def hgx(sysfs, storage_bridges):
    """Eight GPUs each share a switch with a card. Two more cards, of the same kind, are for storage."""
    for number in range(8):
        switch = [f"root{number}", f"switch{number}"]
        sysfs.gpu(number, [*switch, "down0"])
        sysfs.card(f"mlx5_{number}", [*switch, "down1"])
    sysfs.pci(storage_bridges, "nvswitch", {"vendor": "0x10de", "class": "0x068000"})
    sysfs.pci(storage_bridges, "bmc", {"vendor": "0x1a03", "class": "0x030000"})
    for number in 8, 9:
        sysfs.card(f"mlx5_{number}", storage_bridges)


def test_with_no_nvml_an_hgx_host_s_gpus_are_found_on_the_pci_bus(sysfs):
    hgx(sysfs, ["root8", "switch8"])
    assert roles_of(sysfs.host()) == ["compute"] * 8 + ["storage"] * 2


def test_ports_that_nothing_tells_apart_get_no_role_until_some_are_named(sysfs):
    hgx(sysfs, ["root0", "switch0", "down2"])
    sysfs.interface("eth0", {})
    nics = nics_of(sysfs.host())
    assert {(nic.role, nic.note) for nic in nics.values()} == {("other", UNKNOWN_ROLE), ("other", None)}
    nics = nics_of(sysfs.host("mlx5_[89]=storage"))
    assert [nics[f"mlx5_{number}/1"].role for number in range(10)] == ["compute"] * 8 + ["storage"] * 2
    assert not any(nic.note for nic in nics.values())


def test_on_a_gb200_tray_no_card_is_beside_a_gpu_so_the_kind_decides(sysfs):
    roce = {"link_layer": "Ethernet"}
    for number in range(4):
        sysfs.gpu(number, [f"gpu-root{number}"])
        sysfs.card(f"mlx5_{number}", [f"root{number}"], files=roce)
        sysfs.card(f"mlx5_{number + 4}", ["dpu-root"], "MT41692", roce | {"rate": "200 Gb/sec (2X NDR)"})
    assert roles_of(sysfs.host()) == ["compute"] * 4 + ["storage"] * 4


@pytest.mark.parametrize(
    ("kinds", "compute", "storage"),
    [
        pytest.param([(8, 400, "a")], 8, 0, id="one for each GPU"),
        pytest.param([(8, 400, "a"), (2, 200, "a")], 8, 2, id="slower storage"),
        pytest.param([(8, 400, "a"), (2, 400, "b")], 8, 2, id="storage on another model"),
        pytest.param([(7, 400, "a"), (2, 200, "b")], 7, 2, id="one is down"),
        pytest.param([(7, 400, "a"), (1, 200, "a"), (2, 200, "b")], 8, 2, id="one is degraded"),
        pytest.param([(10, 400, "a")], 0, 0, id="ten alike"),
        pytest.param([(6, 400, "a")], 0, 0, id="six alike"),
        pytest.param([(4, 400, "a"), (4, 400, "b")], 0, 0, id="two equal kinds"),
    ],
)
def test_roles_where_no_gpu_is_known(kinds, compute, storage):
    ports = [(speed_gbps, model) for count, speed_gbps, model in kinds for _ in range(count)]
    nics = exported([(f"mlx5_{number}", *port) for number, port in enumerate(ports)])
    undecided = len(ports) - compute - storage
    assert [nic.role for nic in nics] == ["compute"] * compute + ["storage"] * storage + ["other"] * undecided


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
