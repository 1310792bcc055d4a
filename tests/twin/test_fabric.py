import json
import re

import pytest
from pydantic import ValidationError

from tests.support import TURNS, command, play
from twin.cost.isolation import kv_floor
from twin.errors import InputError
from twin.fabric.arbiter import lane_shares
from twin.fabric.interfaces import compute_interfaces
from twin.fabric.opensm import differences
from twin.fabric.settings import qos_of
from twin.specs.policy import Policy
from twin.specs.sample import NodeSample

PAPER = qos_of(Policy())
CONF = PAPER.texts()["opensm"] + "\n"


def test_the_default_is_the_papers():
    assert {
        "qos_max_vls 4",
        "qos_high_limit 240",
        "qos_vlarb_high 0:192,1:192,2:0,3:192",
        "qos_vlarb_low 0:192,1:192,2:64,3:192",
    } <= set(CONF.splitlines())
    assert not PAPER.notes


@pytest.mark.parametrize(
    ("changed", "kv_share"),
    [
        ({}, 1 / 241 * 64 / 640),
        ({"high_limit": 255}, 0),
        ({"high_limit": 0}, 1 / 2 * 64 / 640),
        ({"high_limit": 9, "vlarb_low": "2:64"}, 0.1),
        ({"high_limit": 255, "vlarb_high": "0:64,2:64,1:64,2:64,3:64"}, 0.4),
        ({"high_limit": 255, "vlarb_high": "0:0"}, 0.1),
    ],
)
def test_a_lanes_share_follows_both_tables_and_the_limit(changed, kv_share):
    policy = Policy(**changed)
    shares = lane_shares(policy)
    assert (shares[2], sum(shares)) == pytest.approx((kv_share, 1))
    assert kv_floor(policy) == pytest.approx(kv_share, abs=1e-6)


def test_the_twin_gives_kv_that_share_when_collectives_fill_the_link(write):
    """Short prompts keep decode's slow NICs full of collectives, and then one long prompt's KV arrives."""
    turns_each = 8
    short = "".join(f"short{agent},1,{100 + agent % 64},0,,0\n" * turns_each for agent in range(512))
    trace = write("turns.csv", TURNS.replace("\n", ",start_s\n") + short + "long,30000,2,29952,,100\n")

    def transfer_s(**lanes):
        slow = {"cluster__decode__hardware__compute_nic_gbps": 1}
        return play("paper-660b", "prefill-only", trace, **slow, **lanes).ttst_s.max

    half = transfer_s(policy__high_limit=0, policy__vlarb_low="2:64")
    quarter = transfer_s(policy__high_limit=0, policy__vlarb_low="0:64,2:64")
    papers_sliver = transfer_s()
    assert 1.4 < quarter / half <= 2
    assert papers_sliver > 3 * quarter


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"vlarb_high": "0:300"}, "cut 300 to 44"),
        ({"vlarb_low": "0:64,4:64"}, "no such lane"),
        ({"vlarb_low": "0:64;reboot"}, "LANE:WEIGHT"),
        ({"vlarb_low": ",".join(["2:64"] * 65)}, "at most 64"),
        ({"vlarb_low": "0:64"}, "lane 2 has no weight"),
        ({"max_vls": 5}, "2, 4, 8 or 15"),
        ({"high_limit": 256}, "255"),
        ({"kv_sl": 3}, "of their own"),
        ({"kv_dscp": 64}, "63"),
    ],
)
def test_what_opensm_would_mangle_is_refused(changed, cause):
    with pytest.raises(ValidationError, match=cause):
        Policy(**changed)


def test_every_library_and_both_fabrics_agree_on_who_goes_where():
    found = qos_of(Policy(kv_sl=5, kv_dscp=10), "ens1f0")
    variables = {name: value for library in found.environment.values() for name, value in library.items()}
    assert variables["UCX_IB_SL"] == variables["MC_IB_SL"] == 5
    assert variables["NCCL_IB_SL"] == variables["NVSHMEM_IB_SL"] == variables["EP_OVERRIDE_RDMA_SL"] == 3
    assert (variables["MC_IB_TC"] >> 2, variables["NCCL_IB_TC"] >> 2) == (10, 26)
    assert [level for level, lane in enumerate(found.opensm["qos_sl2vl"].split(",")) if lane == "2"] == [5]
    assert "mlnx_qos -i ens1f0 --dscp2prio set,10,5" in found.roce
    percents = [int(each) for each in re.search(r"--tcbw (\S+)", found.roce[-1])[1].split(",")]
    assert (sum(percents), percents[2]) == (100, 1)
    with pytest.raises(InputError, match="not the name of an interface"):
        qos_of(Policy(), "eth0; reboot")


@pytest.mark.parametrize(
    ("text", "difference"),
    [
        ("# ours\n\n" + CONF.replace("\n", "  # why\r\n").replace("limit 240", "limit\t0xf0"), None),
        ("qos_high_limit 6\n" + CONF + "qos_ca_vlarb_low (null)\nqos_swe_high_limit -1\n", None),
        (CONF + "qos_high_limit 6\n", "qos_high_limit is 6"),
        (CONF + "qos_swe_high_limit 0\n", "overrides qos_high_limit"),
        (CONF.replace("TRUE", "true"), "qos is true"),
        (CONF.replace("qos_max_vls", "QOS_MAX_VLS"), "does not know 'QOS_MAX_VLS' on line 3"),
        ("\ufeff" + CONF, "on line 1"),
    ],
)
def test_a_file_is_read_as_opensm_reads_it(write, text, difference):
    found = differences(write("opensm.conf", text), PAPER.opensm)
    if difference is None:
        assert not found
    else:
        [only] = found
        assert difference in only


def test_the_command_checks_a_file_and_leaves_it_as_it_is(write):
    printed = command("twinpath-agent", "qos", "--only", "opensm").stdout
    path = write("opensm.conf", printed)
    assert command("twinpath-agent", "qos", "--check", path).returncode == 0
    other = command("twinpath-agent", "qos", "--check", path, "--set", "high_limit=100", "--json")
    assert json.loads(other.stdout) == {"differences": ["qos_high_limit is 240; the policy wants 100"]}
    assert (other.returncode, path.read_text()) == (1, printed)


def test_a_compute_nics_interface_is_found_behind_its_port_or_its_bond():
    nics = [
        {"name": "mlx5_0/1", "role": "compute"},
        {"name": "ens1np0", "part_of": "mlx5_0/1"},
        {"name": "mlx5_bond_0/1", "role": "compute"},
        {"name": "bond0", "part_of": "mlx5_bond_0/1"},
        {"name": "ens2f0", "part_of": "bond0"},
        {"name": "mlx5_3/1", "role": "compute"},
        {"name": "ib0", "part_of": "mlx5_3/1"},
        {"name": "mlx5_8/1", "role": "storage"},
        {"name": "ens8np0", "part_of": "mlx5_8/1"},
        {"name": "eth0"},
    ]
    assert compute_interfaces(NodeSample(name="host", nics=nics)) == ["ens1np0", "ens2f0"]


def test_the_command_names_this_hosts_interfaces_or_the_chosen_ones(tmp_path):
    for number in 0, 1:
        port = tmp_path / f"class/infiniband/mlx5_{number}/ports/1"
        (port / "gid_attrs/ndevs").mkdir(parents=True)
        (port / "gid_attrs/ndevs/0").write_text(f"ens{number}")
        (port / "state").write_text("4: ACTIVE")
        (port / "link_layer").write_text("Ethernet")
        (tmp_path / f"class/net/ens{number}").mkdir(parents=True)

    def named(*options):
        printed = command("twinpath-agent", "qos", "--only", "roce", "--sysfs", tmp_path, *options).stdout
        return {line.split()[2] for line in printed.splitlines()}

    assert named() == {"ens0", "ens1"}
    assert named("--netdev", "p1", "--netdev", "p2") == {"p1", "p2"}


def test_the_output_says_which_mooncake_takes_a_service_level():
    [line] = [line for line in PAPER.texts()["env"].splitlines() if line.startswith("export MC_IB_SL=")]
    assert "needs Mooncake 0.3.12" in line.partition("#")[2]
    assert "0.3.12" in PAPER.model_dump_json()
