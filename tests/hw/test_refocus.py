import json
import sys
import time

import pytest

from adaptive_nv.errors import InputError
from adaptive_nv.hw.rig import RigError
from adaptive_nv.records import Setting
from tests.support.racks import TAGGER, bench, each_rack

BATCH = Setting(1e-6, 0.0, 1_000_000)
LEAVE_A_MARK = "open('mark', 'a').write('x')"


def refocus(code=LEAVE_A_MARK, keys="", emulator="run_refocus_command = true"):
    return (
        f"[refocus]\ncommand = {json.dumps([sys.executable, '-c', code])}\n{keys}\n[emulator]\n{emulator}\n"
    )


def measure(rig, refusals=None, setting=BATCH):
    """Ask again until the rig answers, going idle after each refusal as the server does."""
    while True:
        try:
            return rig.measure(setting)
        except RigError as refusal:
            assert refusal.retry
            if refusals is not None:
                refusals.add(str(refusal))
            rig.idle()
            time.sleep(0.01)


@each_rack
def test_an_nv_that_drifts_out_of_focus_is_recovered(tmp_path, rack):
    """The emulator refocuses only with the laser on, the microwaves off and the counter released."""
    with bench(tmp_path, rack, extra=refocus(emulator='defocus_time = "100s"')) as b:
        levels = [measure(b.rig).reference_photons / 0.0444e6 for _ in range(60)]
        assert 3 <= b.table.refocuses <= 6
        assert min(levels) > 0.7
    assert not (tmp_path / "mark").exists(), "an emulated rig must not move the real microscope"


def test_shot_noise_starts_no_refocus(tmp_path):
    with bench(tmp_path, TAGGER, extra=refocus()) as b:
        for _ in range(200):
            b.rig.measure(Setting(1e-6, 0.0, 5000))
        assert b.table.refocuses == 0


def test_the_command_runs_on_schedule_in_the_folder_of_the_config(tmp_path):
    with bench(tmp_path, TAGGER, extra=refocus(keys='every = "20s"')) as b:
        refusals = set()
        for _ in range(12):
            measure(b.rig, refusals)
    assert (tmp_path / "mark").read_text() == "xx"
    assert refusals <= {"refocusing"}


@pytest.mark.parametrize(
    ("code", "timeout", "cause"),
    [
        ("raise SystemExit(3)", "300s", "exited with status 3"),
        ("import time; time.sleep(600)", "0.2s", "stopped"),
    ],
)
def test_a_failed_command_is_reported_and_measuring_goes_on(tmp_path, code, timeout, cause):
    with bench(tmp_path, TAGGER, extra=refocus(code, f'every = "3s"\ntimeout = "{timeout}"')) as b:
        refusals = set()
        for _ in range(2):
            measure(b.rig, refusals)
    assert any(cause in refusal for refusal in refusals)


def test_refocusing_backs_off_when_it_does_not_help(tmp_path):
    with bench(tmp_path, TAGGER, extra=refocus(emulator="")) as b:
        b.rig.configure({"pi_ref": 0.1})
    with bench(tmp_path, TAGGER, extra=refocus(emulator="")) as b:
        for _ in range(100):
            measure(b.rig)
        assert 3 <= b.table.refocuses <= 7


def test_a_missing_program_is_refused_at_the_start(tmp_path):
    extra = '[refocus]\ncommand = ["no-such-program"]\n[emulator]\nrun_refocus_command = true\n'
    with pytest.raises(InputError, match="no-such-program"), bench(tmp_path, TAGGER, extra=extra):
        pass
