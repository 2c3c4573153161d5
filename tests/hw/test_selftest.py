import pytest

from adaptive_nv.hw.selftest import check_rig
from tests.support.racks import HDAWG, SR400, TAGGER, bench, each_pulser, each_rack

Q_INVERTED = "[emulator]\nq_inverted = true\n"


def failures(rig):
    return {finding.name: finding.detail for finding in check_rig(rig) if not finding.ok}


@each_rack
def test_the_examples_pass_and_nothing_is_kept(tmp_path, rack):
    with bench(tmp_path, rack) as b:
        assert failures(b.rig) == {}
        assert not b.source.on
    assert [path.suffix for path in tmp_path.iterdir()] == [".toml"]


@pytest.mark.parametrize(("rack", "check"), [(HDAWG, "sideband"), (TAGGER, "phase sign")])
def test_an_inverted_q_is_found(tmp_path, rack, check):
    with bench(tmp_path, rack, extra=Q_INVERTED) as b:
        assert "invert_q" in failures(b.rig)[check]


@each_pulser
def test_invert_q_mends_it(tmp_path, rack):
    with bench(tmp_path, rack, ("[counter]", "invert_q = true\n[counter]"), extra=Q_INVERTED) as b:
        assert failures(b.rig) == {}


def test_a_wrong_gateselect_is_found(tmp_path):
    with bench(tmp_path, HDAWG, ("level_v = 1.0", "gateselect = [0, 1]")) as b:
        assert {"windows", "gate count"} <= set(failures(b.rig))


def test_a_window_that_opens_before_the_light_is_found(tmp_path):
    with bench(tmp_path, SR400, ('"350ns"', '"200ns"')) as b:
        assert "check the delays" in failures(b.rig)["windows"]


def test_a_spare_trigger_is_found(tmp_path):
    with bench(tmp_path, SR400) as b:
        b.rig.instruments.counter.extra_shots = 2
        assert "more triggers" in failures(b.rig)["gate count"]


def test_a_wrong_overhead_is_found(tmp_path):
    with bench(tmp_path, TAGGER) as b:
        play = b.table.play
        b.table.play = lambda timeline, shots: play(
            timeline._replace(period_s=1.2 * timeline.period_s), shots
        )
        assert set(failures(b.rig)) == {"overhead"}
