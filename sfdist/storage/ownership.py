"""Tells the files that sfdist wrote from a user's, where no run's folder vouches for them."""

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.storage.stores import store_at

MARK = "Written by sfdist, which may replace this file"
PAGE, EXPORTS, TABLE = "report.html", "report", "results.csv"
# The reports of every release have these.
_IN_EVERY_PAGE = f'<a href="{EXPORTS}/{TABLE}">'
_HEADERS = (
    "variant,seed,step,task,candidates,return,undiscounted_return,predicted_value,optimum,weights,",
    "variant,seed,updates,loss,reward_error,successor_error,bound,value_error/optimal,",
)


def is_replaceable(path: Location, mark: str = MARK) -> bool:
    """An empty file is too, as a kill may leave one and `mktemp` makes one."""
    if not path.is_file():
        return not path.exists()
    return not (content := path.read_bytes()) or mark.encode() in content


def holds_anything(path: Location) -> bool:
    return path.is_file() or bool(store_at(path).list())


def in_the_way(path: Location) -> InputError:
    return InputError(
        f"{path}: sfdist would write here, and cannot tell that what is there is its own; "
        "move it or choose another place"
    )


def require_replaceable(path: Location, mark: str = MARK) -> None:
    if not is_replaceable(path, mark):
        raise in_the_way(path)


def require_room_for_report(folder: Location) -> None:
    require_replaceable(folder / PAGE, _IN_EVERY_PAGE)
    table = folder / EXPORTS / TABLE
    if not any(is_replaceable(table, header) for header in _HEADERS):
        raise in_the_way(table)
    if not ((folder / PAGE).exists() or table.exists()) and holds_anything(folder / EXPORTS):
        raise in_the_way(folder / EXPORTS)
