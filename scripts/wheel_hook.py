"""Put the root modules themselves into the wheel, not the links to them, so that a checkout without links installs."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RootModules(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "standard":  # An editable install follows the links.
            root = Path(self.root)
            for path in [*root.glob("*_divedoc.py"), root / "modeling_stub.py", root / "LICENSE"]:
                build_data["force_include"][str(path)] = f"divedoc/{path.name}"
