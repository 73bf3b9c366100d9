"""The text that loads a release at one commit. `push` prints it, the docs give it, and `verify` runs it."""


def pinned_load(repo: str, commit: str, model_class: str | None = None) -> str:
    """On transformers 4, `AutoProcessor` drops `revision`, `token` and `cache_dir` from its first request."""
    files = f'snapshot_download("{repo}", revision="{commit}", allow_patterns=["*.py", "*.json", "*.jinja"])'
    classes = f"{model_class}, AutoProcessor" if model_class else "AutoProcessor"
    lines = [
        "from huggingface_hub import snapshot_download",
        f"from transformers import {classes}",
        f"processor = AutoProcessor.from_pretrained({files}, trust_remote_code=True)",
    ]
    if model_class:
        lines.append(f'model = {model_class}.from_pretrained("{repo}", revision="{commit}", trust_remote_code=True)')
    return "\n".join(lines)
