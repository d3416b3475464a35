from typing import Any

from weaklink.repair.steering import steps


class SteerCommand:
    def __init__(self, audit: Any, options: Any, _: None, reporter: Any) -> None:
        self.between: Any = lambda source, target: steps.SteerCommand(
            audit, source, target, options, reporter
        )
