"""The `figures` section of a spec."""

from rl_service.errors import SettingError, suggest
from rl_service.settings import Settings


class Figure(Settings):
    variants: list[str] | None = None
    """By default, all."""

    def check_variants(self, variants: list[str]) -> None:
        for name in self.variants or ():
            if name not in variants:
                raise SettingError("variants", f"there is no variant '{name}'. {suggest(name, variants)}")
