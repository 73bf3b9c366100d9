"""The pixel fingerprints of the published models. They are fixed, so a drifted installation cannot certify itself.

Each is the SHA-256 of the float32 tensor that `DonutImageProcessor` or `SiglipImageProcessor` of transformers 4.57
gives, on Pillow 11.1, for that fingerprint page as a viewer shows it. scripts/make_digests.py writes this file.
"""

from ..base.settings import VARIANTS

REFERENCE_SETTINGS: dict[str, dict[str, object]] = {
    **{variant: {"size": size} for variant, size in VARIANTS.items()},
    **{f"paligemma-{edge}": {"size": edge, "layout": "stretch"} for edge in (224, 448, 896)},
}
REFERENCE_DIGESTS = {
    "frd": {
        "enlarged": "a7b4ba04f5bd66ef86e3cc6dd5bb8dc43dddecd5da742ff17924f2dc3bf3cfc0",
        "shrunk": "8ce14569ee516103dbdcc7e25154b9ea299fcc9981bd4f5958b31d8d8230d51c",
        "square": "ad781002c6e536d036c45bda3eca3e4cf4b8960d7163d9d03bb7b5485add5f2a",
        "reduced-tall": "07f059185b647bb5015c8922cb7351bea7ed9174cec3e724290ec01a4d554fb5",
        "reduced-wide": "208d51fdc32b8f22c46954c2c2bb7c3ffcaa203114eb2c8c692734d423a8b63d",
        "turned-transparent": "c74422b1428c2229de62600d4398c6cb0e1fac92cd00011b12a3f282aba14a93",
        "sixteen-bit": "d19e386360dd7232f3a12e26b43c4f87dca105b81dcc2138b906d96a4c1ef959",
    },
    "ard-hres": {
        "enlarged": "f6a38f086e563c6e0aad68cd654abfdb8856304819bc337d652b0913622280d0",
        "shrunk": "6682de35c442cb8c5844a698c957887ce03edd5e8449a7e1f1003919b9dbab2a",
        "square": "3e05f3576879f813ee10f265dddce14aaf3bfbd58eb8e14d5a9fdfe526d967c3",
        "reduced-tall": "e196b733eaee5cfcda164b773bd309e25cb2755b07392cb191ae4d7dab129892",
        "reduced-wide": "bd49950b66125611eb0f1dd5905dcba0560eb21e313fb6a013a929eede258975",
        "turned-transparent": "f8b5c22a40c3a0ac3a79b13f2da10012c5fb3429075394ba519e917aff304eb1",
        "sixteen-bit": "6d092afba3da821c69445b9b2e9fd653e4cec1fbb5ce23ff3106888e2ca3fda0",
    },
    "ard-lres": {
        "enlarged": "629e51245830c056ca8bf03027355c6c4f46e784d21b20c46d65598ae674d8b9",
        "shrunk": "d44f79a2aa9d5b22905d7acc2926085062b48f589004c6e35d1511c10a2d984f",
        "square": "cbd4a2dc1aaec7155314313d3a1c6be57f8d757e41bed5c2089e50c23adb3c01",
        "reduced-tall": "939b7a11e154848c31f45e88d32f44f4495511f2cc41cd5ef91c5a7a7013c1f3",
        "reduced-wide": "afce34ef4e0913aec95820e550ebcc400a18b3b045e98d8987ce9345eef8f008",
        "turned-transparent": "e9afc70ba6eff03e19e280e6aad1ef9199f98935fadfdfc7102cc7d357647f56",
        "sixteen-bit": "7346825bbb224eb0187cee3e09e1f511b57d200ebeca06d0e553a69fb4d6c04d",
    },
    "paligemma-224": {
        "enlarged": "c5bde9999c65906948a3c76344e0108c95fcba7903ba0a30ea595d207a8f09f0",
        "shrunk": "f2376d1e6de004af675b850b82ce36b434a56b59d680b4e010a6bd2c443b3351",
        "square": "85ca4282cdcf70621a38fca1ee88bfc9c34f883f83f2f38f4dfad3618e3eb244",
        "reduced-tall": "a8653a9d1d9de56c19fecfc74df79ac19e4163373cb451579f6daa5fc197de63",
        "reduced-wide": "7794d7c892bcde9481d4f7f4a0be95e207038224390716baf67c274d26facb22",
        "turned-transparent": "834ae07ae159080b568272e61f2bb46e1935609a12246c72eeded8c07ccafb5a",
        "sixteen-bit": "2a247324b1d2a2c1d3ca32e652b400a00fb5d7df9fa5e9ed65a259b674de1749",
    },
    "paligemma-448": {
        "enlarged": "f4a94c295ad75a2cffa44430a45a6d20f6d3ea8f93b81d1f29a7f324c6f78596",
        "shrunk": "78ba823bc966710185a35c06a51303a2e349b47f909a37bbd11331240a297653",
        "square": "ee6adad8e97858b8b94a710bb90e0098c50a21afaaa439c60c749e1870705659",
        "reduced-tall": "5399116ae6a91fa82b372662c03a322c1e21e900aefb7d26b32913cc931bd7ad",
        "reduced-wide": "3dddb16531478ad6fdeaa40ede0e4991f4e68f4fc3518233642f37f5df6ebfb9",
        "turned-transparent": "50184e67f850ee6b2868f13d8fc1af72f3b22521a6bdd0e50aa85b134c3d6f12",
        "sixteen-bit": "d76f1b00a6c0c01d7c13bb089456108ec7f540c24f60b69dbb0a4bb6aaa29d3d",
    },
    "paligemma-896": {
        "enlarged": "f4d377c5c2566369daa3f74b0ed56a978a89b1ab000831006d5c66c8cdf8190e",
        "shrunk": "8b4272f1939c8b31f855472ef515bf3cb97be6ed7b5b0daf8a2216589b533618",
        "square": "085fd283b711bec4daa2e2cd4659f3b0d918468b06f926b2ffb7309b82e56825",
        "reduced-tall": "f1d25b606f2208fdd93d13da23294dfa2e3307e47b4c1306408efc5b27810359",
        "reduced-wide": "268485e7e489a6d63846e99f6f71d5bae474695d9305c26026ac8393ee35f8e4",
        "turned-transparent": "0af7d12823b876b7b436ef4b8336ecb3cd8cc01627019b1866a4c7cc712d95b3",
        "sixteen-bit": "35d56311c2599eccc63228b4c123dbc8facce19dda19447b7377ab1ebb37a2f1",
    },
}
