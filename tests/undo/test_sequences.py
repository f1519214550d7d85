"""The quick version of `python -m scripts.endurance undo`."""

import pytest

from nanocode_ext.undo import keeper
from scripts.endurance import undo_sequences
from scripts.endurance.harness import Violation
from tests.undo.scenes import needs_git

pytestmark = needs_git


@pytest.mark.parametrize("seed", range(4))
def test_random_sequences_leave_every_content_within_reach(tmp_path, seed):
    figures = undo_sequences.run(tmp_path, count=1, seed=seed)
    assert figures["undo"] and figures["contents taken out and kept"]


def test_the_model_notices_an_undo_that_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper.Keeper, "keep", lambda self, name: keeper.delete(self.project / name))
    with pytest.raises(Violation, match="out of reach"):
        undo_sequences.run(tmp_path, count=4)
