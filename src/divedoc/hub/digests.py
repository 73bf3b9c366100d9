"""The pixel fingerprints of the three variants. They are fixed, so that a drifted installation cannot certify itself.

Each is the SHA-256 of the float32 tensor that `DonutImageProcessor` of transformers 4.57.6 gives, on Pillow 11.1.0,
for that fingerprint page as a viewer shows it.
"""

VARIANT_DIGESTS = {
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
}
