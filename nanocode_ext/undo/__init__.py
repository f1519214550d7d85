"""/undo and /diff: keeps what each turn changed, by commands too."""

from __future__ import annotations

from nanocode import App
from nanocode_ext.undo.recorder import TurnRecorder

__all__ = ["setup"]


def setup(app: App) -> None:
    app.recorder(lambda agent: TurnRecorder(agent, app.project_state_folder))
