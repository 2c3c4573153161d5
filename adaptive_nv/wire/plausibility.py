"""Counts that are well formed, but that the rig cannot have played."""

from adaptive_nv.records import BRIGHTEST, RigInfo
from adaptive_nv.wire.messages import RAMSEY, Counted, Measure

_SPARE_S = 60.0  # a rig may round the shots up to whole blocks, but not without end
_BRIGHTEST_UNCALIBRATED = 1000  # the other sequences calibrate, so the rig's rates may be guesses


def objection(rig: RigInfo, request: Measure, reply: Counted) -> str | None:
    """Why the reply cannot be believed, if so."""
    asked, played = request.setting, reply.counts.setting
    low_hz, high_hz = rig.detuning_range_hz or (0.0, 0.0)
    slack_hz = 0.01 * (high_hz - low_hz)
    if asked.detuning_hz and not reply.echoes_detuning:
        return "it does not echo detuning_hz"
    if played.detuning_hz and not low_hz - slack_hz <= played.detuning_hz <= high_hz + slack_hz:
        return f"detuning_hz is {played.detuning_hz:g}, which the rig cannot play"
    shortest_s, longest_s = 0.5 * rig.tau_min_s - rig.tau_step_s, 1.25 * rig.tau_max_s + rig.tau_step_s
    if request.sequence == RAMSEY and not shortest_s <= played.tau_s <= longest_s:
        return f"tau_s is {played.tau_s:g}, which the rig cannot play"
    if played.repetitions > 2 * asked.repetitions and rig.duration_s(played) > _SPARE_S:
        return f"it has {played.repetitions} repetitions, where {asked.repetitions} were asked for"
    most = played.repetitions * (BRIGHTEST if request.sequence == RAMSEY else _BRIGHTEST_UNCALIBRATED)
    if reply.counts.photons > most * max(rig.pi0, rig.pi1) + 30:
        return f"{reply.counts.photons} photons from {played.repetitions} shots is impossible on this rig"
    if rig.pi_ref and (reference := reply.counts.reference_photons or 0) > most * rig.pi_ref + 30:
        return f"{reference} reference photons from {played.repetitions} shots is impossible on this rig"
    return None
