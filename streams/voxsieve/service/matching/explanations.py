"""The `reason` of a `possible` result: why it is not a match, and what would settle it."""

from voxsieve_engine.decision.cohort import MIN_COHORT_SIZE
from voxsieve_engine.decision.policy import Limitation

_ENOUGH_SPEECH_SECONDS = 10

_CAUSES: dict[Limitation, str] = {
    "too_few_speakers": "there are too few other speakers to tell this voice from its room, line or language",
    "similar_speakers": "several speakers score about as high, so they are one person or share recording conditions",
    "unusual_audio": "this speaker stands out from the others, but noise or a shared room or line could explain that",
    "weak_evidence": "the score is above most strangers' scores, but short of the false-alarm rate",
}
_REMEDIES: dict[Limitation, str] = {
    "too_few_speakers": f"enrol {MIN_COHORT_SIZE} or more other people who were recorded in the same way",
    "similar_speakers": "delete any duplicate names, or enrol more people who were recorded in the same way",
    "unusual_audio": "use a cleaner recording, or enrol this speaker from another room or line as well",
    "weak_evidence": "enrol more recordings of this speaker",
}

UNCERTAIN_APPEARANCES = (
    "these voices are leads, and none meets the false-alarm rate; to settle it, listen, or use a longer sample"
)


def explain_limitation(limitation: Limitation, speech_seconds: float, is_narrowband: bool) -> str:
    remedies = [_REMEDIES[limitation]]
    if limitation != "too_few_speakers" and speech_seconds < _ENOUGH_SPEECH_SECONDS:
        remedies.append(f"search with {_ENOUGH_SPEECH_SECONDS} s of speech or more")
    elif limitation == "weak_evidence" and is_narrowband:
        remedies.append("search with better than telephone quality")
    return f"{_CAUSES[limitation]}; to settle it, listen, or {', or '.join(remedies)}"
