from adaptive_nv.hw.config import EXAMPLES
from tests.support.daemons import cli


def test_it_copies_a_rack_and_never_replaces_an_edited_one(tmp_path):
    assert cli("example", "hdawg-cnt", cwd=tmp_path).returncode == 0
    again = cli("example", "streamer-tagger", cwd=tmp_path)
    assert again.returncode == 2 and "exists already" in again.stderr
    assert (tmp_path / "rig.toml").read_bytes() == (EXAMPLES / "hdawg-cnt.toml").read_bytes()


def test_an_unknown_rack_is_met_with_the_known_ones(tmp_path):
    done = cli("example", "mine", cwd=tmp_path)
    assert done.returncode == 2 and "streamer-sr400" in done.stderr
