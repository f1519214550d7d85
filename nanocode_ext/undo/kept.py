"""The /kept command."""

import os
import re
import stat
import time

from nanocode import UserError
from nanocode_ext.undo.entries import folders_above, status_of
from nanocode_ext.undo.holding import KEPT_DAYS, KEPT_LIMIT, Holding, Item, Lot, size_text
from nanocode_ext.undo.keeper import Keeper
from nanocode_ext.undo.record import listed
from nanocode_ext.undo.replay import cause_of

USAGE = "/kept N lists a lot's files, and /kept restore N [PATH] brings them back."


def run_kept(keeper: Keeper, argument: str) -> str:
    if not argument:
        return overview(keeper.holding)
    match = re.fullmatch(r"(\d+)|restore\s+(\d+)(?:\s+(.+))?", argument, re.S)
    if not match:
        raise UserError(f"Name a lot by its number: {USAGE}")
    number = match[1] or match[2]
    if not (lot := next((lot for lot in keeper.holding.lots() if lot.number == number), None)):
        raise UserError(f"Nothing is kept as lot {number}. /kept lists the lots.")
    if match[1]:
        rows = (f"{size_text(item.size):>9}  {item.name}" for item in lot.items)
        return "\n".join([f"In {lot.folder}:", *rows])
    return restore(keeper, lot, match[3])


def overview(holding: Holding) -> str:
    if not (lots := holding.lots()):
        return "Nothing is kept. What /undo, /redo and /rewind remove or overwrite would be listed here."
    lines = [f"What undo removed or overwrote is kept for {KEPT_DAYS} days, up to {size_text(KEPT_LIMIT)}:"]
    for lot in lots:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(lot.time))
        lines.append(f"{lot.number:>3}  {when}  {size_text(lot.size):>8}  {lot.summary}")
    return "\n".join([*lines, USAGE])


def items_named(lot: Lot, path: str | None) -> list[Item]:
    """A file, or all in a folder. git's own files have to be named, as they may be damaged."""
    if path is None:
        if items := [item for item in lot.items if not item.is_gits]:
            return items
        raise UserError(f"Lot {lot.number} holds only git's own files. Name those that you want back.")
    name = os.path.normpath(path)
    if items := [item for item in lot.items if f"{item.name}/".startswith(f"{name}/")]:
        return items
    for item in lot.items:
        inner = item.path / name.removeprefix(f"{item.name}/")
        if name.startswith(f"{item.name}/") and (found := status_of(inner)):
            return [Item(name, inner, found.st_size)]
    raise UserError(f"Lot {lot.number} has no {path}. /kept {lot.number} lists its files.")


def restore(keeper: Keeper, lot: Lot, path: str | None) -> str:
    restored, lines, whole = [], [], set(lot.items)
    for item in sorted(items_named(lot, path)):
        try:
            for folder in folders_above(item.name):
                if (found := status_of(keeper.project / folder)) and stat.S_ISREG(found.st_mode):
                    keeper.keep(folder)
            # A part of a kept folder is copied, so that the folder can still come back whole.
            keeper.bring_back(item.path, item.name, as_copy=item not in whole)
            restored.append(item.name)
        except OSError as error:
            lines.append(f"Could not bring back {item.name} ({cause_of(error)}). It is at {item.path}")
    if restored:
        lines.append(f"Brought back: {listed(restored)}")
    if keeper.holding.filled:
        lines.append(f"What stood in the way is now kept as lot {keeper.holding.filled[0]}.")
    return "\n".join(lines)
