"""Uses Twinpath in ways that plain Python allows and compiled code need not, and prints the results."""

import pickle
import signal

import numpy as np

import twin
from twin.cost.instance import InstanceCost
from twin.scheduling.policies import PLACEMENTS
from twin.scheduling.policies.balanced import Balanced
from twin.simulator.run import build
from twin.workloads.load import load_workload


class LastEngine(Balanced):
    def choose_prefill_engine(self, ticket, thresholds):
        return self.prefill.engines_across_nodes[-1]


def scenario(*settings):
    return twin.load_scenario("paper-27b", settings=["workload.agents=4", *settings])


def print_result_with_a_plain_policy():
    PLACEMENTS["random"] = LastEngine
    result = twin.simulate(scenario("policy.placement=random"))
    assert result.jct_s != twin.simulate(scenario()).jct_s
    print(pickle.loads(pickle.dumps(result)).model_dump_json())


def print_results_of_odd_numbers():
    cost = InstanceCost.of(scenario().cluster, "decode")
    for number in (3, 3.0, np.int64(3), np.float64(3)):
        print(float(cost.decode_step(number, number, number).seconds))
    # This HBM has more bytes than a C integer can count.
    print(twin.simulate(scenario("cluster.decode.hardware.gpu.hbm_gib=1e12"), most_under_way=10**30).jct_s)


def print_whether_a_run_can_be_interrupted():
    """Python runs signal handlers, and other threads, only while some plain code runs."""
    endless = scenario("workload.duration_s=1e6", "workload.agents=64")
    clock = build(endless, load_workload(endless)).clock
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        clock.run(until=5000)
    except KeyboardInterrupt:
        print("Interrupted midway:", clock.now < 5000)


print_result_with_a_plain_policy()
print_results_of_odd_numbers()
print_whether_a_run_can_be_interrupted()
