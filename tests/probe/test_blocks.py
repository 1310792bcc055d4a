import pytest

from agents.probe.blocks import layer_bytes_of, scratch_keys
from agents.probe.scratch import scratch_in
from tests.support import scenario_of
from twin.io.scratch import OWNER_FILE
from twinpath_connector.blocks import BlockFormat


@pytest.mark.parametrize("name", ["paper-qwen32b", "paper-27b", "gb200-qwen3-235b"])
@pytest.mark.parametrize(("prefill_tp", "decode_tp"), [(1, 4), (4, 2), (4, 4)])
def test_a_block_is_as_large_as_the_models_kv_at_any_tp(name, prefill_tp, decode_tp):
    cluster = scenario_of(name, cluster__prefill__tp=prefill_tp, cluster__decode__tp=decode_tp).cluster
    token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
    block_bytes = BlockFormat(layer_bytes_of(cluster)).kv_bytes
    assert block_bytes == pytest.approx(cluster.block_tokens * token_bytes, rel=1e-3)


def test_the_scratch_folder_holds_the_connectors_sealed_blocks_for_any_user(tmp_path):
    with scratch_in(tmp_path, [3000, 3000], size_bytes=5 * 8192) as setup:
        files = {path.stem: path for path in (tmp_path / setup.scratch).iterdir() if path.name != OWNER_FILE}
        assert sorted(files) == sorted(scratch_keys(setup.scratch, range(5)))
        for key, path in files.items():
            setup.format.verify(memoryview(path.read_bytes()), key)
            assert path.stat().st_mode & 0o777 == 0o644
        assert len({path.read_bytes()[:3000] for path in files.values()}) == 5
    assert not list(tmp_path.iterdir())
