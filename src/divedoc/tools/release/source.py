"""What goes into a release: a stock variant of the processor, or a saved one and perhaps the model beside it."""

from dataclasses import dataclass

from transformers import PreTrainedTokenizerFast

from ...base.settings import VARIANTS
from ...embedded import embedded_tokenizer
from ...hub.names import CONFIG, IMAGE_CONFIG, MODEL_CONFIG, SHADOWING_FILES, VOCABULARY
from ...hub.parts import read_tokenizer
from ...hub.pins import Pin
from ...hub.repo import Repo
from ...hub.save import own_modules
from ...image_processing import DIVEdocImageProcessor
from ...processing import DIVEdocProcessor
from ...published import pinned_tokenizer
from ..paths import named_repo
from .listing import ADAPTER_CONFIG, Listing
from .lock import LOCK, Lock
from .model import Model, read_model


@dataclass(frozen=True)
class Source:
    processor: DIVEdocProcessor
    saved: Repo | None = None
    model: Model | None = None

    @classmethod
    def choose(cls, variant: str | None, tokenizer: str | None, saved: str | None, *, with_model: bool) -> Source:
        if saved is None:
            if with_model:
                raise ValueError("--with-model releases the model that lies beside a saved processor; add --from")
            if (variant := variant or "frd") not in VARIANTS:
                raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
            return cls(DIVEdocProcessor(DIVEdocImageProcessor(size=VARIANTS[variant]), load_tokenizer(tokenizer)))
        if variant or tokenizer:
            raise ValueError("--from brings its own settings and vocabulary; leave --variant and --tokenizer out")
        repo = named_repo(saved)
        # The first read also fixes a Hub repo's commit, so that the model and the processor come from the same one.
        if not (repo.find(CONFIG) or repo.find(IMAGE_CONFIG)) and _holds_model(repo):
            raise ValueError(f"{repo} holds a model but no processor; save the one that it was trained with there")
        processor = DIVEdocProcessor.from_pretrained(repo.source, **repo.options)
        processor.verify()  # Its fingerprints go into the release, so they must hold.
        return cls(processor, repo, read_model(repo, processor) if with_model else None)

    def left_out(self, lock: Lock) -> list[str]:
        """A line on what lies beside the saved processor and is not in the release, if anything is."""
        if self.saved is None:
            return []
        if self.model is None:
            line = f"left out the model in {self.saved}; --with-model releases it too"
            return [line] if _holds_model(self.saved) else []
        accounted_for = {LOCK, *lock.files, *self.model.files, *SHADOWING_FILES, *own_modules(self.saved)}
        names = [name for name in Listing(self.saved).names if name not in accounted_for and not name.startswith(".")]
        return [f"left out {', '.join(names)}"] if names else []


def _holds_model(repo: Repo) -> bool:
    return bool(repo.find(MODEL_CONFIG) or repo.find(ADAPTER_CONFIG))


def load_tokenizer(source: str | None) -> PreTrainedTokenizerFast:
    if source is None:
        return pinned_tokenizer()
    if source == "embedded":
        return embedded_tokenizer()
    repo = named_repo(source)
    if repo.folder:
        return read_tokenizer(repo)
    repo.path(VOCABULARY)  # resolves a branch or a tag
    return pinned_tokenizer(Pin(repo.source, str(repo.commit)))
