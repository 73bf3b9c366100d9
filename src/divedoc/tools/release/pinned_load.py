"""The text that loads a release at one commit. `push` prints it, the docs give it, and `verify` runs it."""


def pinned_load(repo: str, commit: str) -> str:
    """On transformers 4, `AutoProcessor` drops `revision`, `token` and `cache_dir` from its first request."""
    files = f'snapshot_download("{repo}", revision="{commit}", allow_patterns=["*.py", "*.json", "*.jinja"])'
    return (
        "from huggingface_hub import snapshot_download\n"
        "from transformers import AutoProcessor\n"
        f"processor = AutoProcessor.from_pretrained({files}, trust_remote_code=True)"
    )
