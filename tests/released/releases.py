"""The releases that today's code must stay compatible with. A new release adds its commit here."""

RELEASES = [
    "f95526047cf94b998180a3af6a51d2f0ef586350",  # 0.1.0
]
