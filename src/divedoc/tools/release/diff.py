"""What differs between two releases: files, settings, weights and behaviour."""

from collections.abc import Mapping

from ...base.files import sha256
from ...hub.flatten import is_model_code
from ...hub.names import MODEL_CONFIG, TEMPLATE
from ...hub.repo import Repo
from ..paths import named_repo
from .contents import changed_behaviour, changed_settings, differing, loaded_files, stored_settings
from .listing import WEIGHT_FILE, Listing
from .lock import Lock

BEHAVIOUR_SETTINGS = ("image_processor.", "region_frame", "tokenizer.", "named_chat_templates.")
LABEL_SETTINGS = ("vocabulary", "AutoImageProcessor")  # These end the names of settings that change no tensor.


def diff_releases(a: str, b: str) -> list[str]:
    old, new = named_repo(a), named_repo(b)
    old_model, new_model = _model_digests(old), _model_digests(new)
    old_files, new_files = _digests(old) | old_model, _digests(new) | new_model
    old_settings, new_settings = stored_settings(old), stored_settings(new)
    changed_files = differing(old_files, new_files)
    lines = [
        f"file {name}: {'added' if name not in old_files else 'removed' if name not in new_files else 'changed'}"
        for name in changed_files
    ]
    lines += changed_settings(old_settings, new_settings)
    changed_cases = changed_behaviour(old, new)
    if changed_cases is None:
        verdict = "behaviour unknown: one side records no fingerprints"
    elif changed_cases:
        verdict = f"behaviour differs: {', '.join(changed_cases)}"
    elif TEMPLATE in changed_files or _has_other_behaviour_settings(old_settings, new_settings):
        verdict = "behaviour may differ: the settings do, and the recorded fingerprints do not show it"
    elif old_model != new_model:
        verdict = "the processor's behaviour is the same, but the model's files are not"
    else:
        verdict = "behaviour is the same" if lines else "the releases are identical"
    return [*lines, *_compare_weights(old, old_model, new, new_model), verdict]


def _digests(release: Repo) -> dict[str, str]:
    """Of the processor's files as they are, rather than as the lock says."""
    lock = Lock.of(release)
    locked = {name: path.read_bytes() for name in (lock.files if lock else ()) if (path := release.find(name))}
    return {name: sha256(content) for name, content in (loaded_files(release) | locked).items()}


def _model_digests(release: Repo) -> dict[str, str]:
    lock = Lock.of(release)
    locked = lock.model if lock else {}
    if not (locked or release.find(MODEL_CONFIG)):
        return {}
    listing = Listing(release)
    return listing.model_digests(also={*locked, *filter(is_model_code, listing.names)})


def _has_other_behaviour_settings(old: Mapping[str, object], new: Mapping[str, object]) -> bool:
    """A setting that only the newer release has is no change."""
    changed = [name for name in differing(old, new) if name in old]
    return any(name.startswith(BEHAVIOUR_SETTINGS) and not name.endswith(LABEL_SETTINGS) for name in changed)


def _compare_weights(old: Repo, old_model: Mapping[str, str], new: Repo, new_model: Mapping[str, str]) -> list[str]:
    old_weights, new_weights = (
        {name: digest for name, digest in model.items() if WEIGHT_FILE.fullmatch(name)}
        for model in (old_model, new_model)
    )
    if old_weights == new_weights:
        return ["weights are the same"] if old_weights else []
    if not (old_weights and new_weights):
        return [f"weights differ: only {old if old_weights else new} has any"]
    return [f"weights differ: {', '.join(differing(old_weights, new_weights))}"]
