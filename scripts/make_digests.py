"""Write src/divedoc/hub/digests.py from the stock image processors, on the versions that the models were trained on.

    .venv-4/bin/python scripts/make_digests.py && git diff --exit-code src/divedoc/hub/digests.py

Only the drawn pages and the canvas sizes come from divedoc. None of its image processing runs.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
import PIL
import transformers
from PIL import Image, ImageOps

from divedoc.base.settings import VARIANTS
from divedoc.hub.fingerprints import PAGES

TARGET = Path(__file__).parents[1] / "src/divedoc/hub/digests.py"
PALIGEMMA_EDGES = (224, 448, 896)
HEADER = f'''\
"""The pixel fingerprints of the published models. They are fixed, so a drifted installation cannot certify itself.

Each is the SHA-256 of the float32 tensor that `DonutImageProcessor` or `SiglipImageProcessor` of transformers 4.57
gives, on Pillow 11.1, for that fingerprint page as a viewer shows it. scripts/make_digests.py writes this file.
"""

from ..base.settings import VARIANTS

REFERENCE_SETTINGS: dict[str, dict[str, object]] = {{
    **{{variant: {{"size": size}} for variant, size in VARIANTS.items()}},
    **{{f"paligemma-{{edge}}": {{"size": edge, "layout": "stretch"}} for edge in {PALIGEMMA_EDGES}}},
}}
'''


def as_shown(page: Image.Image) -> Image.Image:
    """Upright, in 8-bit RGB and on white paper. The stock classes do none of this."""
    page = ImageOps.exif_transpose(page)
    if page.mode == "I;16":
        page = Image.fromarray(np.rint(np.asarray(page) / 65535 * 255).astype(np.uint8))
    paper = Image.new("RGBA", page.size, "white")
    return Image.alpha_composite(paper, page.convert("RGBA")).convert("RGB")


def main() -> None:
    if not (transformers.__version__.startswith("4.57.") and PIL.__version__.startswith(("11.1.", "11.3."))):
        sys.exit("other versions give other pixels; run this on transformers 4.57 with Pillow 11.1 or 11.3")
    stock = {name: transformers.DonutImageProcessor(size=size) for name, size in VARIANTS.items()}
    for edge in PALIGEMMA_EDGES:
        stock[f"paligemma-{edge}"] = transformers.SiglipImageProcessor(size={"height": edge, "width": edge})
    lines = ["REFERENCE_DIGESTS = {"]
    for name, image_processor in stock.items():
        lines.append(f'    "{name}": {{')
        for case, draw in PAGES.items():
            pixels = image_processor(as_shown(draw()), return_tensors="np")["pixel_values"][0]
            lines.append(f'        "{case}": "{hashlib.sha256(pixels.tobytes()).hexdigest()}",')
        lines.append("    },")
    TARGET.write_text(HEADER + "\n".join([*lines, "}\n"]), "utf-8")


if __name__ == "__main__":
    main()
